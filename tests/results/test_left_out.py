"""Predictions that leave a row out, against fits that really do."""

import numpy as np
import pytest
import torch
from scipy import stats

import pbnn
from pbnn._results.left_out import LeftOut
from tests.cases import quiet_fit

NOISE = 0.5
PRIOR = pbnn.Prior(weight=1.0, bias=1.0, fan_in=False)
LINEAR = pbnn.BNN(pbnn.MLP(()), pbnn.Gaussian(NOISE), PRIOR, standardize=False)


def table(rows=25, columns=4):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, X @ rng.normal(size=columns) + NOISE * rng.normal(size=rows)


def refitted(X, y, counts):
    """The mean and variance of f at each row, by Bayesian ridge regression less one count of it."""
    design, found = np.column_stack([X, np.ones(len(X))]), []
    for row, x in enumerate(design):
        weighted = design.T * (counts - (np.arange(len(X)) == row)) / NOISE**2
        covariance = np.linalg.inv(weighted @ design + np.eye(len(x)))
        found.append((x @ covariance @ weighted @ y, x @ covariance @ x))
    return np.transpose(found)


def left_out(posterior, draws=400):
    with torch.no_grad():
        return LeftOut.of(posterior._approximation, posterior._training_rows, draws)


@pytest.mark.parametrize("method", [pbnn.GPLimit(), pbnn.Laplace(guard=False)], ids=repr)
@pytest.mark.parametrize("most", [1, 3])
def test_a_gaussian_is_exact_and_a_repeated_row_loses_one_count(method, most):
    (X, y), counts = table(), 1 + np.arange(25) % most
    posterior = quiet_fit(LINEAR, X, y, method, sample_weight=counts, weight_kind="counts")
    mean, variance = refitted(X, y, counts)
    truth = stats.norm(mean, np.sqrt(variance + NOISE**2)).logpdf(y)
    np.testing.assert_allclose(left_out(posterior).log_prob(), truth, atol=1e-3)


def test_a_gp_that_runs_through_its_rows_is_exact_too():
    X, y = table(10, 30)
    mean, variance = refitted(X, y, np.ones(10))
    outputs = left_out(quiet_fit(LINEAR, X, y, pbnn.GPLimit())).outputs
    assert variance.min() > 30 * NOISE**2
    np.testing.assert_allclose(outputs.mean.ravel(), mean, atol=1e-6)
    np.testing.assert_allclose(outputs.variance.ravel(), variance, rtol=1e-6)


@pytest.mark.slow
def test_chains_agree_to_their_monte_carlo_error():
    (X, y), draws = table(), 4_000
    found = left_out(quiet_fit(LINEAR, X, y, pbnn.NUTS(draws=draws // 4, chains=4)), draws)
    mean, variance = refitted(X, y, np.ones(len(y)))
    # A chain's draws are worth at least a quarter as many independent ones.
    error = 2 * found.weights.square().sum(0).sqrt().numpy()
    truth = stats.norm(mean, np.sqrt(variance + NOISE**2)).logpdf(y)
    assert (np.abs(found.log_prob().numpy() - truth) < 4 * error).all()
    drawn = found.draw(10 * draws, np.random.default_rng(0)).f.mean(0).ravel().numpy()
    assert (np.abs(drawn - mean) < 4 * error * np.sqrt(variance)).all()


@pytest.mark.slow
def test_censored_rows_are_close_to_refits():
    X, y = table(30, 2)
    censored, y = 1 * (y > 0.5), np.minimum(y, 0.5)
    posterior, truth = quiet_fit(LINEAR, X, y, pbnn.GPLimit(), censored=censored), []
    for row in range(len(X)):
        kept = np.arange(len(X)) != row
        rest = quiet_fit(LINEAR, X[kept], y[kept], pbnn.GPLimit(), censored=censored[kept])
        truth.append(rest._predictive(rest._read(X[[row]])).mean[0])
    flattery = np.abs(posterior.predict(X).mean - truth).mean()
    assert np.abs(left_out(posterior).outputs.mean.ravel().numpy() - truth).mean() < flattery / 5


@pytest.mark.slow
def test_classes_are_close_to_refits():
    X, y = table(40, 2)
    labels = np.array(["a", "b", "c"])[np.digitize(y, np.quantile(y, [0.3, 0.6]))]
    model = pbnn.BNN(pbnn.MLP(()), pbnn.Categorical(), PRIOR, standardize=False)
    posterior, truth = quiet_fit(model, X, labels, pbnn.GPLimit()), []
    for row in range(len(X)):
        rest = quiet_fit(model, np.delete(X, row, 0), np.delete(labels, row), pbnn.GPLimit())
        truth.append(rest._predictive(rest._read(X[[row]])).log_prob(labels[[row]])[0])
    flattery = np.abs(posterior.predict(X).log_prob(labels) - truth).mean()
    assert np.abs(left_out(posterior).log_prob().numpy() - truth).mean() < flattery / 5


@pytest.mark.slow
def test_a_guide_steps_most_of_the_way():
    X, y = table(60)
    posterior = quiet_fit(LINEAR, X, y, pbnn.SVI(steps=300, lr=0.04, guard=False))
    fitted = posterior._approximation.outputs(posterior._training_rows.x).mean.mean(0)
    step = (left_out(posterior, 10_000).outputs.mean.mean(0) - fitted).ravel().numpy()
    exact = quiet_fit(LINEAR, X, y, pbnn.GPLimit()).predict(X).mean
    truth = refitted(X, y, np.ones(len(y)))[0] - exact
    assert np.linalg.norm(step - truth) < np.linalg.norm(truth) / 2
