import numpy as np
import pyro
import pytest
import torch
from pyro import poutine

import pbnn
from pbnn._compiled._density import OUTPUTS, UNITS_AT, weight_order
from pbnn._compiled._layers import BLOCK
from pbnn._posterior._masked import mask_widths
from pbnn.inference._dropout import _compiled_engine, _objective
from pbnn.inference._dropout._pyro_engine import MaskedProgram
from tests.cases import LIKELIHOODS, data, fitted, model, quiet_fit
from tests.truths import assert_mean


def torch_loss(program, weights, beta, keep, rows, masks):
    decay = _objective.Candidate(1 - keep, 2.0).weight_decay(program)
    parts = list(masks.split(mask_widths(program.network), dim=-1))
    return _objective.loss(program, weights, beta, decay, program.x[rows], program.y[rows], parts)


@pytest.mark.parametrize(("likelihood", "tau"), [("gaussian", 4.0), ("categorical", 1.0)])
def test_gradient_is_that_of_dropout_with_weight_decay(likelihood, tau):
    keep, length, rows = 0.8, 2.0, 48
    own = pbnn.Gaussian(tau**-0.5) if likelihood == "gaussian" else pbnn.Categorical()
    prior = pbnn.Prior(weight=1 / length, bias=1 / length, fan_in=False)
    program = pbnn.BNN(pbnn.MLP([5]), own, prior)._bind(*data(likelihood))
    generator = torch.Generator().manual_seed(0)
    weights = program.network.initial(generator).requires_grad_()
    z = (torch.rand(rows, 7, generator=generator) < keep).double()

    M1, m1, M2, m2 = program.network.unflatten(weights).values()
    f = (torch.tanh((program.x * z[:, :2]) @ M1.T + m1) * z[:, 2:]) @ M2.T + m2
    if likelihood == "gaussian":
        error = 0.5 * (program.y - f).square().mean()
    else:
        error = torch.nn.functional.cross_entropy(f, program.y.long())
    squares = keep * (M1.square().sum() + M2.square().sum()) + m1.square().sum() + m2.square().sum()
    formula = error + length**2 / (2 * tau * rows) * squares

    found = torch_loss(program, weights, program.noise.value, keep, slice(None), z) / tau
    torch.testing.assert_close(*(torch.autograd.grad(loss, weights) for loss in (found, formula)))


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_torch_loss_has_the_gradient_of_pyros_elbo(likelihood):
    program = model(likelihood)._bind(*data(likelihood))
    masked = MaskedProgram(
        program,
        _objective.Candidate(0.3, 2.0),
        program.network.initial(torch.Generator()),
        batch_size=16,
    )
    with pyro.get_param_store().scope():
        seeded = poutine.seed(masked.guide, rng_seed=0)
        elbo = pyro.infer.Trace_ELBO().differentiable_loss(masked.model, seeded) / len(program)
        sites = poutine.trace(seeded).get_trace().nodes
        parameters = [value for _, value in sorted(pyro.get_param_store().named_parameters())]
    beta = parameters[0].exp() if len(parameters) > 1 else program.noise.value
    masks = sites["masks"]["value"]
    assert len(masks.unique(dim=0)) > 1  # one a row
    found = torch_loss(program, parameters[-1], beta, 0.7, sites["rows"]["value"], masks)
    torch.testing.assert_close(*(torch.autograd.grad(loss, parameters) for loss in (found, elbo)))


def compiled_step(program, rate, rows, start):
    """A step of length zero, which leaves its batch, its masks and its gradient to be read."""
    density, trainer = _compiled_engine.build(program, _objective.Candidate(rate, 2.0), rows, start)
    losses = np.zeros(1)
    _compiled_engine.descend(
        density, trainer, *np.random.default_rng(0).spawn(2), 0, losses * 0, losses
    )

    def unblocked(blocks, first, units):
        table = blocks.reshape(len(blocks), -1, BLOCK)[:, first : first + units]
        return table.transpose(0, 2, 1).reshape(-1, units)[:rows]

    masks = [unblocked(density.x, 0, program.x.shape[1]) != 0]
    masks += [
        unblocked(density.masks, layer[UNITS_AT] // BLOCK, layer[OUTPUTS])
        for layer in density.layers[:-1]
    ]
    return trainer, torch.from_numpy(np.hstack(masks)).double(), losses[0]


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("activation", ["tanh", "erf", "sigmoid", "relu"])
def test_compiled_loss_has_the_torch_losss_value_and_gradient(activation, likelihood):
    bnn = pbnn.BNN(pbnn.MLP([7, 4], activation=activation), LIKELIHOODS[likelihood])
    program, offsets = bnn._bind(*data(likelihood, rows=150)), []
    size, order = program.network.size, weight_order(program)
    for seed in range(2):
        start = _objective.starting_point(program, torch.Generator().manual_seed(seed))
        start[size:] += seed
        trainer, masks, value = compiled_step(program, 0.3, 110, start)
        weights, log_beta = start.requires_grad_().split([size, len(program.noise)])
        loss = torch_loss(program, weights, log_beta.exp(), 0.7, trainer.order[:110], masks)
        expected = torch.autograd.grad(loss, start)[0].numpy()
        expected[:size] = expected[order]
        np.testing.assert_allclose(
            trainer.gradient / 110, expected, atol=2e-5 * abs(expected).max()
        )
        offsets.append(value - loss.item())
    assert offsets[0] == pytest.approx(offsets[1], abs=1e-4)


def test_compiled_masks_are_independent_bernoulli_draws():
    program = model()._bind(*data(rows=4000))
    start = _objective.starting_point(program, torch.Generator())
    trainer, masks, _ = compiled_step(program, 0.3, 4000, start)
    assert_mean(masks.numpy(), 0.7)
    assert_mean((masks * masks.roll(1, dims=1)).numpy(), 0.49)
    assert_mean((masks[::2] * masks[1::2]).numpy(), 0.49)
    assert sorted(trainer.order) == list(range(4000)) != list(trainer.order)


def test_a_fixed_noise_stays_fixed():
    bnn = pbnn.BNN(pbnn.MLP([6]), pbnn.Gaussian(0.4))
    found = quiet_fit(bnn, *data(), pbnn.Dropout(steps=200)).hyperparameters
    assert found["noise"] == pytest.approx(0.4)


def test_all_engines_learn_the_same_function():
    (X, y), bnn = data(), pbnn.BNN(pbnn.MLP([6]), prior=pbnn.Prior(weight=3.0, bias=3.0))
    *others, plain = (
        quiet_fit(bnn, X, y, pbnn.Dropout(rate=0.02, steps=1000, lr=0.02, engine=engine)).predict(X)
        for engine in ("compiled", "torch", "pyro")
    )
    for fast in others:
        assert np.abs((fast.mean - plain.mean) / fast.std).mean() < 0.2
        assert fast.aleatoric_std[0] == pytest.approx(plain.aleatoric_std[0], rel=0.1)


def test_moments_are_those_of_the_masked_functions():
    posterior, (X, y) = fitted("dropout"), data()
    f, predictive = posterior.sample_functions(X, 200), posterior.predict(X)
    inverse_tau = (posterior.hyperparameters["noise"] * y.std()) ** 2
    np.testing.assert_allclose(predictive.mean, f.mean(0))
    np.testing.assert_allclose(predictive.std**2, inverse_tau + f.var(0))
    twins = posterior.sample_functions(X[[0, 0]], 200)
    np.testing.assert_allclose(twins[:, 0], twins[:, 1])  # one mask a draw, not one a row
    assert posterior.log_evidence is None


def test_rate_is_the_probability_of_dropping():
    posterior = quiet_fit(model(), *data(), pbnn.Dropout(rate=0.3, steps=5))
    assert posterior._belief.masks.double().mean(0).numpy() == pytest.approx(0.7, abs=2e-3)
    assert_mean([(posterior.guide()["weight_2"][0] == 0).numpy() for _ in range(2000)], 0.3)


def test_auto_drops_more_where_the_data_are_noise():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 10))
    clean, noise = (
        quiet_fit(pbnn.BNN(pbnn.MLP([30])), X, y, pbnn.Dropout(steps=800))._diagnostics.details[
            "rate"
        ]
        for y in (X[:, 0] + 0.01 * rng.normal(size=200), rng.normal(size=200))
    )
    assert clean <= 0.01 < noise


def test_a_loss_that_is_still_falling_is_reported():
    with pytest.warns(pbnn.ConvergenceWarning, match="Raise steps"):
        pbnn.fit(model(), *data(), pbnn.Dropout(rate=0.01, steps=20))
    early = pbnn.fit(model(), *data(), pbnn.Dropout(rate=0.01, steps=300, lr=0.002)).diagnostics()
    late = pbnn.fit(model(), *data(), pbnn.Dropout(rate=0.01, steps=3000)).diagnostics()
    assert (early.details["levelled_off"], late.details["levelled_off"]) == (False, True)
    assert (early.verdict, late.verdict) == ("usable", "converged")
