import numpy as np
import pytest
import torch
from botorch import acquisition
from botorch.acquisition.multi_objective import qNoisyExpectedHypervolumeImprovement
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from scipy import stats

import pbnn
from pbnn.botorch import BNNModel
from tests.cases import METHODS, briefly_fitted, data, every_method, fitted
from tests.truths import LINEAR, NOISE, assert_mean, design, linear_data, linear_regression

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


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nuts", "laplace", "gp"])
def test_optimize_acqf_finds_the_peak(method):
    model = BNNModel(fitted(method))
    x0, x1 = best(acquisition.qSimpleRegret(model))[0]
    assert 0.5 < x0 <= 1.5 and x1 > 1.2
    assert best(acquisition.qLogNoisyExpectedImprovement(model, SEEN), q=2).shape == (2, 2)


@pytest.mark.slow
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
