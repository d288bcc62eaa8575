"""The minibatch sampler, in both of its engines."""

import numpy as np
import pytest
import torch
from pyro import distributions as dist

import pbnn
from tests.cases import data, fitted, quiet_fit
from tests.truths import LINEAR, MAX_Z, NOISE, linear_data, linear_regression, z_scores

pytestmark = pytest.mark.slow

# What its bias may add to the Monte Carlo error: of the mean, in posterior sd; and of the variance.
MEAN_BIAS, VARIANCE_BIAS = 0.05, 0.1


def assert_within(draws, expected, bias):
    gap = np.abs(draws.mean(0) - expected)
    assert (gap < bias + MAX_Z * gap / np.abs(z_scores(draws, expected))).all()


@pytest.mark.parametrize(
    ("network", "method"),
    [
        (LINEAR.network, pbnn.SGHMC(draws=1500)),
        (torch.nn.Linear(3, 1), pbnn.SGHMC(draws=160, warmup=24, chains=1, batch_size=2000)),
    ],
    ids=["compiled", "torch"],
)
def test_it_matches_bayesian_linear_regression_on_a_long_table(network, method):
    X, y = linear_data(50_000)
    bnn = pbnn.BNN(network, pbnn.Gaussian(), LINEAR.prior, standardize=False)
    approximation = quiet_fit(bnn, X, y, method)._approximation
    noise = np.sqrt(np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), y)[1][0] / len(y))
    truth = linear_regression(X, y, noise=noise)
    errors = approximation.weights.flatten(0, 1).numpy() - truth.mean
    whitened = errors @ np.linalg.cholesky(np.linalg.inv(truth.covariance))
    in_noise = (approximation.beta.flatten().numpy() ** -0.5 / noise - 1) * np.sqrt(2 * len(y))
    z = np.column_stack([whitened, in_noise])
    assert_within(z, 0, MEAN_BIAS)
    assert_within(z**2, 1, VARIANCE_BIAS)


def test_it_sees_one_batch_at_a_time():
    X, y = linear_data(1_000)
    seen, module = [], torch.nn.Linear(3, 1)
    module.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    method = pbnn.SGHMC(draws=1, warmup=0, chains=1, batch_size=100)
    method.run(pbnn.BNN(module, pbnn.Gaussian(NOISE)).to_pyro(X, y), 0)  # `fit` would predict too
    assert max(seen) == 100 and seen.count(100) >= 100 + 2 * 10 - 1


class Laplacian(pbnn.Likelihood):
    outputs = 1

    def distribution(self, f):
        return dist.Laplace(f[..., 0], 0.15)


def test_it_fits_a_likelihood_of_ones_own_and_learns_the_scales():
    X, y = data(rows=200)
    X, y = np.column_stack([X, np.random.default_rng(1).normal(size=200)]), (y - 10) / 3
    method = pbnn.SGHMC(draws=15, warmup=40, chains=1)
    posterior = quiet_fit(pbnn.BNN(pbnn.MLP([6]), Laplacian()), X, y, method)
    assert posterior.predict(X).score(y)["rmse"] < y.std() / 2
    assert posterior.relevance().idxmin() == posterior.relevance().index[2]


def test_it_says_that_it_is_approximate():
    assert "approximate" in fitted("sghmc").diagnostics().advice
    assert "approximate" not in fitted("hmc").diagnostics().advice
