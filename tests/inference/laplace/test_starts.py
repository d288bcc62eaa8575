"""The guard's linear start and its bounds, which keep a fit as good as a linear model."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy import special, stats
from sklearn.linear_model import BayesianRidge, LogisticRegression, PoissonRegressor
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from torch import nn

import pbnn
from pbnn._isolation import seeded
from pbnn._progress import Monitor
from pbnn.inference.laplace import starts
from pbnn.inference.laplace.evidence import Start, Updates
from pbnn.inference.laplace.norms import upper_layers
from pbnn.inference.laplace.search import ModeSearch
from tests.cases import bound, quiet_fit

# Among so many new rows, a few always lie outside the training rows.
pytestmark = pytest.mark.filterwarnings("ignore:.* outside what the fit saw:pbnn.InputWarning")

DEEP = pbnn.MLP([8, 8])


def module(*widths):
    with seeded(0):
        layers = [nn.Linear(*pair) for pair in pairwise(widths)]
    return nn.Sequential(*[part for layer in layers for part in (layer, nn.Tanh())][:-1])


def guarded_starts(bnn, X, y):
    search = ModeSearch(*bound(bnn, X, y), "full", "auto", Monitor())
    weights = search.model.network.initial(torch.Generator().manual_seed(0))
    with torch.no_grad():
        return search, *starts.guarded(search, weights)


def rare_class(seed, rows):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 12))
    return X, rng.random(rows) < special.expit(-3.7 + X[:, :4] @ [0.7, -0.6, 0.5, 0.4])


@pytest.mark.parametrize(
    "network",
    [
        pbnn.MLP([50]),
        pbnn.MLP([16, 16], skip=True),
        pbnn.MLP([30], activation="erf"),
        pbnn.MLP([20, 20, 20], activation="sigmoid"),
        module(4, 30, 2),
    ],
    ids=lambda network: repr(network)[:40],
)
def test_the_plain_start_is_the_least_squares_fit(network):
    rng = np.random.default_rng(0)
    X = 3 + rng.normal(size=(300, 4))
    y = X @ rng.normal(size=(4, 2)) / 2 + 0.3 * rng.normal(size=(300, 2))
    search, plain, _ = guarded_starts(pbnn.BNN(network), X, y)
    design, y = np.c_[search.data.x, np.ones(300)], search.data.y.numpy()
    expected = design @ np.linalg.lstsq(design, y)[0]
    found = search.model.network(plain.position.weights, search.data.x).numpy()
    assert np.mean((found - expected) ** 2) < 0.25 * np.mean((y - expected) ** 2)
    assert plain.position.beta.rsqrt().mean() == pytest.approx((y - expected).std(), rel=0.1)


def test_only_a_plain_stack_of_linear_layers_has_upper_layers():
    X, y = rare_class(0, 100)
    normalised = nn.Sequential(nn.Linear(12, 5), nn.LayerNorm(5), nn.Linear(5, 1))
    counts = [
        len(upper_layers(bound(pbnn.BNN(network, pbnn.Bernoulli()), X, y)[0].network))
        for network in (pbnn.MLP(()), pbnn.MLP([3, 3], skip=True), module(12, 5, 1), normalised)
    ]
    assert counts == [0, 2, 1, 0]


@torch.no_grad()
def test_bounds_hold_the_readout_that_the_evidence_would_inflate():
    search, _, loose = guarded_starts(pbnn.BNN(DEEP, pbnn.Bernoulli()), *rare_class(0, 400))
    site, norms = search.model.network.readout.weight, []
    for start in (loose, Start(loose.position)):
        updates = Updates(search.on(search.data), start, stops_early=True)
        weights = [updates.step().weights for _ in range(10)][-1]
        norms.append(float(weights[site.span].square().sum()) / loose.bounds.least[site])
    assert 0.7 < norms[0] < 1.4 and norms[1] > 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "seed"), [(DEEP, 0), (DEEP, 1), (DEEP, 2), (module(12, 8, 8, 1), 3)], ids=range(4)
)
def test_a_deep_network_ranks_a_rare_class_about_as_well_as_logistic_regression(network, seed):
    X, y = rare_class(seed, 4_600)
    posterior = quiet_fit(pbnn.BNN(network, pbnn.Bernoulli()), X[:600], y[:600], pbnn.Laplace())
    found = posterior.predict(X[600:]).probs[:, 1]
    linear = LogisticRegression().fit(X[:600], y[:600]).decision_function(X[600:])
    assert roc_auc_score(y[600:], found) > roc_auc_score(y[600:], linear) - 0.05


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "seed"), [(200, 0), (200, 1), (200, 2), (40, 3), (40, 4)])
def test_a_weak_signal_is_predicted_about_as_well_as_by_ridge_regression(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows + 2_000, 10))
    y = 0.3 * X[:, 0] - 0.2 * X[:, 1] + rng.standard_t(6, len(X))
    posterior = quiet_fit(pbnn.BNN(pbnn.MLP([20])), X[:rows], y[:rows], pbnn.Laplace())
    mean, std = BayesianRidge().fit(X[:rows], y[:rows]).predict(X[rows:], return_std=True)
    gain = posterior.predict(X[rows:]).log_prob(y[rows:]) - stats.norm.logpdf(y[rows:], mean, std)
    assert gain.mean() > -5 / rows  # what a few more parameters cost


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_counts_that_switch_between_zero_and_a_hundred_get_better_means_than_a_glms(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(5, size=(900, 6))
    y = 10 * rng.binomial(10, special.expit(6 * (X[:, 0] + X[:, 1] * X[:, 2] - 0.7)))
    model = pbnn.BNN(pbnn.MLP([8, 8], skip=True), pbnn.NegativeBinomial())
    found = quiet_fit(model, X[:300], y[:300], pbnn.Laplace()).predict(X[300:]).mean
    linear = PoissonRegressor().fit(X[:300], y[:300]).predict(X[300:])
    errors = [root_mean_squared_error(y[300:], mean) for mean in (found, linear)]
    assert errors[0] < min(errors[1], y.std())
