import numpy as np
import pytest
import torch
from botorch import acquisition
from botorch.acquisition.multi_objective import qNoisyExpectedHypervolumeImprovement
from botorch.acquisition.objective import ExpectationPosteriorTransform
from botorch.models.transforms.input import InputPerturbation
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from scipy import stats

import pbnn
from pbnn.botorch import BNNModel
from tests.cases import (
    METHODS,
    briefly_fitted,
    data,
    every_method,
    expects_misfit,
    fitted,
    quiet_fit,
)
from tests.truths import LINEAR, NOISE, assert_mean, design, linear_data, linear_regression

pytestmark = pytest.mark.slow

BOUNDS, SEEN = torch.tensor([[-1.5, -1.5], [1.5, 1.5]]).double(), torch.tensor(data()[0])


def best(function, q=1):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return optimize_acqf(function, BOUNDS, q, 2, 32, {"maxiter": 20})[0]


@pytest.mark.parametrize("method", ["laplace", "gp"])
def test_a_linear_model_gives_the_closed_forms(method):
    X, y = linear_data()
    model, truth = BNNModel(pbnn.fit(LINEAR, X, y, METHODS[method])), linear_regression(X, y)
    rows, (mean, variance) = torch.tensor(X[:4]), truth.at(X[:4])
    found, noisy = (model.posterior(rows, observation_noise=flag) for flag in (False, True))
    np.testing.assert_allclose(found.mean[:, 0], mean)
    np.testing.assert_allclose(noisy.variance[:, 0], variance + NOISE**2)
    total = design(X[:4]).sum(0) @ truth.covariance @ design(X[:4]).sum(0)
    for one, noise in [(found, 0), (noisy, 4 * NOISE**2)]:
        draws = SobolQMCNormalSampler(torch.Size([2_048]), 0)(one)
        assert_mean((draws.sum((1, 2)) - mean.sum()) ** 2, total + noise)
    level, z = float(mean[0]), (mean - mean[0]) / np.sqrt(variance)
    expected = np.sqrt(variance) * (z * stats.norm.cdf(z) + stats.norm.pdf(z))
    gain = acquisition.qLogExpectedImprovement(model, level)(rows[:, None]).exp()
    np.testing.assert_allclose(gain, expected, atol=5 * np.sqrt(variance.max() / 256))


@every_method
@pytest.mark.parametrize("likelihood", ["gaussian", "categorical"])
def test_gradients_are_those_of_the_draws_and_batches_are_apart(method, likelihood):
    model, rows = BNNModel(briefly_fitted(method, likelihood)), SEEN[:6].view(3, 2, 2).clone()
    sampler = SobolQMCNormalSampler(torch.Size([4]), 0)

    def draws(X):
        return sampler(model.posterior(X))

    assert draws(rows).shape == (4, 3, 2, model.num_outputs)
    torch.testing.assert_close(draws(rows)[:, 1], draws(rows[1]))
    assert torch.autograd.gradcheck(
        draws, rows[:1].requires_grad_(), eps=1e-4, atol=1e-4, fast_mode=True
    )


@pytest.mark.parametrize("method", ["nuts", "laplace", "gp"])
def test_optimize_acqf_finds_the_peak(method):
    model = BNNModel(fitted(method))
    x0, x1 = best(acquisition.qSimpleRegret(model))[0]
    assert 0.5 < x0 <= 1.5 and x1 > 1.2
    assert best(acquisition.qLogNoisyExpectedImprovement(model, SEEN), q=2).shape == (2, 2)


@pytest.mark.filterwarnings("ignore:qNoisy")
def test_constraints_and_several_objectives():
    model = BNNModel(fitted("nuts", "two-targets"))  # the second target is x1
    first = acquisition.GenericMCObjective(lambda Y, X=None: Y[..., 0])
    limited = acquisition.qLogExpectedImprovement(
        model, 10.0, objective=first, constraints=[lambda Y: Y[..., 1]]
    )
    assert best(limited)[0, 1] < 0.1
    # The logarithmic form would first spend a minute compiling C++.
    both = qNoisyExpectedHypervolumeImprovement(
        model, [5.0, -2.0], SEEN[:8], SobolQMCNormalSampler(torch.Size([16]), 0)
    )
    assert (best(both)[0] > 0).all()


def two_targets(rows, noise):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (rows, 2))
    return X, np.column_stack([np.sin(3 * X[:, 0]), X.sum(1)]) + noise * rng.normal(size=(rows, 2))


@pytest.mark.filterwarnings("ignore:qNoisy")
@pytest.mark.parametrize(
    ("method", "rows", "noise"),
    [
        (pbnn.GPLimit(), 64, 0.2),
        (pbnn.GPLimit(), 150, 0.0),
        (pbnn.Laplace(), 70, 0.2),
        (pbnn.Laplace(modes=4), 16, 0.2),
    ],
    ids=repr,
)
def test_appending_a_point_keeps_the_baselines_samples(method, rows, noise):
    X, Y = two_targets(rows, noise)
    model, baseline = BNNModel(quiet_fit(pbnn.BNN(pbnn.MLP([3])), X, Y, method)), torch.tensor(X)
    sampler = SobolQMCNormalSampler(torch.Size([8]), 0)
    before = sampler(model.posterior(baseline))
    for extra in (baseline[:1], 3 * baseline[:40]):
        after = sampler(model.posterior(torch.cat([baseline, extra])))
        torch.testing.assert_close(after[:, :rows], before, atol=1e-6, rtol=0)
    gain = qNoisyExpectedHypervolumeImprovement(model, [-2.0, -3.0], baseline, sampler)
    best_rows = baseline[Y.sum(1).argsort()[-4:]]
    assert gain(best_rows[:, None]).max() < 1e-3  # a measured row adds nothing


def test_more_rows_than_draws_keep_their_covariance():
    X, y = linear_data()
    rows, draws = linear_data(300, seed=1)[0], 256
    means, _ = pbnn.fit(LINEAR, X, y, pbnn.GPLimit()).to_torch(draws)(torch.tensor(rows))
    exact = design(rows) @ linear_regression(X, y).covariance @ design(rows).T
    assert len(means) == draws
    white = 1e-4  # the sd of the noise that keeps a singular covariance's root steady
    np.testing.assert_allclose(
        np.cov(means[..., 0].T, bias=True), exact, atol=white * exact.max() ** 0.5
    )


@pytest.mark.parametrize(("targets", "weights"), [(1, None), (1, [[1], [2], [5]]), (2, None)])
@expects_misfit
def test_an_expectation_over_perturbed_inputs_has_the_closed_form(targets, weights):
    X, y = linear_data()
    model = BNNModel(pbnn.fit(LINEAR, X, np.outer(y, [1, -2][:targets]), pbnn.Laplace()))
    shifts, rows = torch.tensor(X[:3]) / 4, torch.tensor(X[3:9]).view(3, 2, 3)
    weights = weights and torch.tensor(weights).double()
    transform = ExpectationPosteriorTransform(3, weights)
    centres = (rows + transform.weights[:, 0].double() @ shifts).view(6, 3).numpy()
    mean, variance = linear_regression(X, y).at(centres)
    by_hand = model.posterior((rows[:, :, None] + shifts).flatten(1, 2), None, False, transform)
    model.input_transform = InputPerturbation(shifts)
    for found in (by_hand, model.posterior(rows, posterior_transform=transform)):
        assert found.mean.shape == (3, 2, targets)
        np.testing.assert_allclose(found.mean[..., 0].flatten(), mean, atol=1e-6)
        np.testing.assert_allclose(found.variance[..., -1].flatten(), variance, atol=1e-6)
    if targets == 1:
        robust = acquisition.qSimpleRegret(model, posterior_transform=transform)
        np.testing.assert_allclose(
            robust(rows[:, :1]), mean[::2], atol=5 * (variance.max() / 256) ** 0.5
        )


@pytest.mark.parametrize(
    "attempt",
    [
        lambda model: acquisition.qKnowledgeGradient(model, num_fantasies=2)(SEEN[None, :3]),
        lambda model: acquisition.qNegIntegratedPosteriorVariance(model, SEEN)(SEEN[None, :1]),
        lambda model: model.condition_on_observations(SEEN[:1], SEEN[:1, :1]),
    ],
)
def test_looking_ahead_is_refused(attempt):
    with pytest.raises(pbnn.InputError, match="imagined observations.*posterior.update"):
        attempt(BNNModel(fitted("gp")))


@pytest.mark.parametrize(
    ("likelihood", "outputs"),
    [("heteroscedastic", 1), ("two-targets", 2), ("bernoulli", 2), ("ordinal", 3)],
)
def test_the_model_needs_no_training_row(likelihood, outputs, monkeypatch):
    posterior = briefly_fitted("hmc", likelihood)
    monkeypatch.setattr(pbnn.Posterior, "training_data", property())  # which cannot be read
    model = BNNModel(posterior)
    assert model.num_outputs == model.posterior(SEEN[:2]).mean.shape[-1] == outputs
