import numpy as np
import pyro
import pytest
import torch
from pyro import poutine

import pbnn
from pbnn._numba.dropout import descend
from pbnn._numba.layers import BIASES, INPUTS, READER, SOURCE_AT
from pbnn._numba.simd import BLOCK
from pbnn.inference import AutoDropout, weight_decay
from pbnn.inference.descent import diagnose_losses
from pbnn.inference.dropout import compiled_engine, pyro_engine
from pbnn.inference.weight_decay import Candidate
from pbnn.models.compiled import Layout
from tests.cases import LIKELIHOODS, bound, data, fitted, model, program_for, qualified, quiet_fit
from tests.truths import assert_mean


def torch_loss(net, rows, weights, beta, keep, batch, masks):
    decay, parts = (
        Candidate(1 - keep, 2.0).weight_decay(net),
        masks.split(net.network.mask_widths, -1),
    )
    return weight_decay.loss(net, rows[batch], len(rows), weights, beta, decay, parts)


@pytest.mark.parametrize(("likelihood", "tau"), [("gaussian", 4.0), ("categorical", 1.0)])
def test_gradient_is_that_of_dropout_with_weight_decay(likelihood, tau):
    keep, length, rows = 0.8, 2.0, 48
    own = pbnn.Gaussian(tau**-0.5) if likelihood == "gaussian" else pbnn.Categorical()
    prior = pbnn.Prior(weight=1 / length, bias=1 / length, fan_in=False)
    net, observations = bound(pbnn.BNN(pbnn.MLP([5]), own, prior), *data(likelihood))
    generator = torch.Generator().manual_seed(0)
    weights = net.network.initial(generator).requires_grad_()
    z = (torch.rand(rows, 7, generator=generator) < keep).double()

    M1, m1, M2, m2 = net.network.unflatten(weights).values()
    f = (torch.tanh((observations.x * z[:, :2]) @ M1.T + m1) * z[:, 2:]) @ M2.T + m2
    if likelihood == "gaussian":
        error = 0.5 * (observations.y - f).square().mean()
    else:
        error = torch.nn.functional.cross_entropy(f, observations.y.long())
    squares = keep * (M1.square().sum() + M2.square().sum()) + m1.square().sum() + m2.square().sum()
    formula = error + length**2 / (2 * tau * rows) * squares

    found = (
        torch_loss(
            net, observations, weights, net.likelihood.parameters.value, keep, slice(None), z
        )
        / tau
    )
    torch.testing.assert_close(*(torch.autograd.grad(loss, weights) for loss in (found, formula)))


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_torch_loss_has_the_gradient_of_pyros_elbo(likelihood):
    """The ELBO has one mask a step, so the two agree on average over all eight masks."""
    X, y = data(likelihood)
    program = pbnn.BNN(pbnn.MLP([2]), LIKELIHOODS[likelihood]).to_pyro(X[:, :1], y)
    net, rows, batch = program.model, program.rows, torch.arange(5, 21)
    guide, difference = AutoDropout(program, 0.3), 0.0
    guide.alpha = Candidate(0.3, 2.0).alpha(net)
    with pyro.get_param_store().scope():
        for masks in torch.cartesian_prod(*[torch.tensor([0.0, 1.0]).double()] * 3):
            drawn = poutine.trace(poutine.condition(guide, {"_masks": masks})).get_trace()
            replayed = poutine.replay(poutine.condition(program, {"rows": batch}), drawn)
            joint = poutine.trace(replayed).get_trace(batch_size=16).log_prob_sum()
            elbo = (joint - drawn.log_prob_sum()) / len(rows)
            found = torch_loss(net, rows, guide.loc, guide.precisions()[1], 0.7, batch, masks)
            difference = difference + (0.3 + 0.4 * masks).prod() * (found + elbo)
    parameters = list(guide.parameters())
    assert len(parameters) == 1 + net.likelihood.parameters.any_learned
    for gradient in torch.autograd.grad(difference, parameters):
        torch.testing.assert_close(gradient, torch.zeros_like(gradient))


def compiled_step(net, observations, rate, rows, start):
    """A step of length zero, which leaves its batch, its masks and its gradient to be read."""
    density, trainer = compiled_engine.build(net, observations, Candidate(rate, 2.0), rows, start)
    losses = np.zeros(1)
    descend(density, trainer, *np.random.default_rng(0).spawn(2), 0, losses * 0, losses)

    def unblocked(blocks, first, units):
        table = blocks.reshape(len(blocks), -1, BLOCK)[:, first : first + units]
        return table.transpose(0, 2, 1).reshape(-1, units)[:rows]

    def mask_of(layer):
        if layer[READER] >= 0:
            return unblocked(density.x[:, layer[READER]], 0, layer[INPUTS] - layer[BIASES]) != 0
        return unblocked(density.masks, layer[SOURCE_AT] // BLOCK, layer[INPUTS] - 1)

    masks = [mask_of(layer) for layer in density.layers]
    masks[0], of_bins = np.hsplit(masks[0], [observations.x.shape[1]])
    return trainer, torch.from_numpy(np.hstack([*masks, of_bins])).double(), losses[0]


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("activation", ["tanh", "erf", "sigmoid", "relu"])
def test_compiled_loss_has_the_torch_losss_value_and_gradient(activation, likelihood):
    is_plain = activation != "erf"  # which is as good as any to try the rest with
    network = pbnn.MLP([7, 4], activation=activation, skip=not is_plain, bins=3 * (not is_plain))
    X, y, given = (*data(likelihood, 150), {}) if is_plain else qualified(likelihood, 150)
    program = program_for(pbnn.BNN(network, LIKELIHOODS[likelihood]), X, y, **given)
    net, observations, offsets = program.model, program.rows, []
    size, order = net.network.size, Layout.for_masks(net.network).weights
    for seed in range(2):
        start = weight_decay.starting_point(net, observations, torch.Generator().manual_seed(seed))
        start[size:] += seed
        trainer, masks, value = compiled_step(net, observations, 0.3, 110, start)
        weights, log_beta = start.requires_grad_().split([size, len(net.likelihood.parameters)])
        loss = torch_loss(
            net, observations, weights, log_beta.exp(), 0.7, trainer.order[:110], masks
        )
        expected = torch.autograd.grad(loss, start)[0].numpy()
        expected[:size] = expected[order]
        np.testing.assert_allclose(
            trainer.gradient / 110, expected, atol=2e-5 * abs(expected).max()
        )
        offsets.append(value - loss.item())
    assert offsets[0] == pytest.approx(offsets[1], abs=1e-4)


def test_compiled_masks_are_independent_bernoulli_draws():
    net, observations = bound(model(), *data(rows=4000))
    start = weight_decay.starting_point(net, observations, torch.Generator())
    trainer, masks, _ = compiled_step(net, observations, 0.3, 4000, start)
    assert_mean(masks.numpy(), 0.7)
    assert_mean((masks * masks.roll(1, dims=1)).numpy(), 0.49)
    assert_mean((masks[::2] * masks[1::2]).numpy(), 0.49)
    assert sorted(trainer.order) == list(range(4000)) != list(trainer.order)


def test_a_fixed_noise_stays_fixed():
    bnn = pbnn.BNN(pbnn.MLP([6]), pbnn.Gaussian(0.4))
    found = quiet_fit(bnn, *data(), pbnn.Dropout(steps=200)).hyperparameters
    assert found["noise"] == pytest.approx(0.4)


@pytest.mark.slow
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
    assert posterior._approximation.masks.double().mean(0).numpy() == pytest.approx(0.7, abs=2e-3)
    assert_mean([(posterior.guide()["weight_2"][0] == 0).numpy() for _ in range(2000)], 0.3)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_auto_drops_more_where_the_data_are_noise(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 10))
    clean, noise = (
        quiet_fit(pbnn.BNN(pbnn.MLP([30])), X, y, pbnn.Dropout(steps=800), seed=seed)
        for y in (X[:, 0] + 0.01 * rng.normal(size=200), rng.normal(size=200))
    )
    assert clean._diagnostics.details["rate"] <= 0.01 < noise._diagnostics.details["rate"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_a_loss_that_is_still_falling_is_reported(seed):
    """A linear model has one minimum. A network may really go on falling for any time."""

    def diagnostics(**settings):
        method = pbnn.Dropout(rate=0.01, **settings)
        return pbnn.fit(pbnn.BNN(pbnn.MLP(())), *data(seed=seed), method, seed=seed)._diagnostics

    with pytest.warns(pbnn.ConvergenceWarning, match="Raise steps"):
        diagnostics(steps=20)
    early, late = diagnostics(steps=300, lr=0.002), diagnostics(steps=3000)
    assert (early.details["levelled_off"], late.details["levelled_off"]) == (False, True)
    assert "still falling" in early.advice and late.verdict == "converged"


@pytest.mark.parametrize(("fall", "verdict"), [(0.01, "converged"), (0.1, "usable"), (1, "failed")])
def test_the_verdict_follows_the_size_of_the_fall(fall, verdict):
    found = diagnose_losses(-torch.arange(1000.0) * fall / 150, {})
    assert found.verdict == verdict
    assert found.details["late_fall_per_row"] == pytest.approx(fall, rel=1e-3)


def test_every_engine_chooses_on_the_same_rows_among_the_same_candidates(monkeypatch):
    calls = {}
    for engine, module in [
        ("compiled", compiled_engine),
        ("torch", weight_decay),
        ("pyro", pyro_engine),
    ]:
        quiet_fit(model(), *data(), pbnn.Dropout(steps=1))  # so that nothing is left to load
        seen, train = calls.setdefault(engine, []), module.train

        def spy(net, rows, candidates, *rest, seen=seen, train=train):
            seen.append((rows.y.tolist(), candidates))
            return train(net, rows, candidates, *rest)

        with monkeypatch.context() as patch:
            patch.setattr(module, "train", spy)
            quiet_fit(model(), *data(), pbnn.Dropout(rate=0.1, steps=2, engine=engine))
    assert len(calls["pyro"]) == 5 + 1
    assert calls["compiled"][:-1] == calls["torch"][:-1] == calls["pyro"][:-1]
