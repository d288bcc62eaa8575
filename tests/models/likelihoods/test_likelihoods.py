import numpy as np
import pytest
import torch
from scipy import special, stats

import pbnn
from pbnn.models.rows import Rows
from tests.cases import LIKELIHOODS, data, expects_misfit, model, quiet_fit
from tests.truths import assert_mean

METHODS = [pbnn.Laplace(), pbnn.NUTS(draws=150, warmup=150, chains=2, max_depth=7)]


def signal(x):
    return np.sin(2 * x)


def simulate(kind, seed, rows):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, rows)
    if kind == "poisson":
        return x, rng.poisson(np.exp(1 + 1.5 * signal(x)))
    if kind == "student-t":
        return x, signal(x) + 0.1 * rng.standard_t(2.5, rows)
    return x, signal(x) + 0.05 * np.exp(x + 1) * rng.normal(size=rows)


@pytest.mark.parametrize("method", METHODS, ids=["laplace", "nuts"])
@pytest.mark.parametrize("kind", ["student-t", "heteroscedastic", "poisson"])
@pytest.mark.slow
@expects_misfit
def test_likelihood_recovers_its_truth_and_beats_the_gaussian(kind, method):
    train, (x, y) = simulate(kind, 0, 500), simulate(kind, 1, 2000)
    likelihood = pbnn.StudentT(df=2.5) if kind == "student-t" else LIKELIHOODS[kind]
    own, gaussian = (
        pbnn.fit(pbnn.BNN(pbnn.MLP([8]), one), *train, method)
        for one in (likelihood, pbnn.Gaussian())
    )
    predictive, plain = own.predict(x), gaussian.predict(x)
    truth, rival = signal(x), plain.log_prob(y)
    if kind == "poisson":
        truth = np.exp(1 + 1.5 * truth)
        # A count's probability is compared with the Gaussian's mass about it, not its density.
        normal = stats.norm(plain.mean, plain.std)
        rival = np.log(normal.cdf(y + 0.5) - normal.cdf(y - 0.5) + 1e-300)
    elif kind == "student-t":
        assert own.hyperparameters["noise"] * train[1].std() == pytest.approx(0.1, rel=0.2)
    else:
        assert np.abs(np.log(predictive.aleatoric_std / (0.05 * np.exp(x + 1)))).mean() < 0.15
    assert np.sqrt(np.mean(((predictive.mean - truth) / predictive.epistemic_std) ** 2)) < 2.5
    gain = predictive.log_prob(y) - rival
    assert gain.mean() > 3 * stats.sem(gain)


# The mixture's is a bound on that, which its own tests check.
@pytest.mark.parametrize("likelihood", [name for name in LIKELIHOODS if name != "mixture"])
def test_curvature_is_the_variance_of_the_score(likelihood):
    net = model(likelihood).to_pyro(*data(likelihood)).model
    bound, rows = net.likelihood, Rows.at(torch.zeros(20_000, 1))
    beta = torch.full([len(bound.parameters)], 2.0, dtype=torch.float64)
    point = torch.linspace(-0.6, 0.9, len(bound.outputs), dtype=torch.float64)
    f = point.repeat(len(rows), 1).requires_grad_()
    y = torch.from_numpy(bound.simulate(f.detach(), beta, rows, np.random.default_rng(0))).double()
    log_probs = bound.log_prob(f, beta, Rows(rows.x, y))
    expected = bound.distribution(f, beta, rows).log_prob(y)
    np.testing.assert_allclose(log_probs.detach(), expected.detach())
    (score,) = torch.autograd.grad(log_probs.sum(), f)
    (root,) = bound.fisher(point[None], beta, rows[:1]).root()
    assert_mean(score[:, :, None] * score[:, None, :], (root @ root.T).numpy())


def test_two_classes_are_moderated_by_kappa():
    X, y = data("bernoulli")
    posterior = pbnn.fit(model("bernoulli"), X, y, pbnn.Laplace())
    outputs = posterior._approximation.outputs(posterior.to_pyro().encode(X))
    f, variance = outputs.mean.numpy().ravel(), outputs.variance.numpy().ravel()
    expected = special.expit(f / np.sqrt(1 + np.pi * variance / 8))
    np.testing.assert_allclose(posterior.predict(X).probs[:, 1], expected)
    assert np.abs(expected - special.expit(f)).max() > 0.02


@pytest.mark.parametrize("likelihood", ["student-t", "heteroscedastic"])
def test_gp_refuses_what_it_cannot_take(likelihood):
    with pytest.raises(pbnn.InputError, match=r"GPLimit cannot take .* Use Laplace"):
        pbnn.fit(model(likelihood), *data(likelihood), pbnn.GPLimit())


def test_varying_noise_stops_at_the_rounding_error_of_whole_numbers():
    x = np.linspace(-2, 2, 200)
    y = np.column_stack([5 + (x > 0), 1e-9 * x, x])
    bnn = pbnn.BNN(pbnn.MLP([6]), pbnn.Heteroscedastic())
    noise = quiet_fit(bnn, x, y, METHODS[1]).predict(x).aleatoric_std
    assert 12**-0.5 <= noise[:, 0].min() < 0.35
    assert (noise[:, 1:].min(0) < 0.1 * y[:, 1:].std(0)).all()
