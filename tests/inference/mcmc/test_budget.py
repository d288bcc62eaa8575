import numpy as np
import pandas as pd
import pytest
import torch

import pbnn
from pbnn.inference.mcmc.budget import MAX_EXACT_ROWS, Costs, default_sampler
from tests.cases import data, expects_outside, shared_file


def bound(network):
    return pbnn.BNN(network).to_pyro(*data()).model


@pytest.mark.parametrize("rows", [100, 1_000, 20_000, 1_000_000])
def test_a_plan_spends_its_work_and_no_more(rows):
    costs = Costs.of(bound(pbnn.MLP([32, 16])), rows)
    least, most = (costs.total(costs.sampler(work, 2)) for work in (0, 1e20))
    for work in np.geomspace(least, most, 20):
        assert 0.95 * work < costs.total(costs.sampler(work, 2)) < 1.000001 * work


def test_the_default_follows_the_rows():
    model = bound(pbnn.MLP([48, 24]))
    assert default_sampler(model, MAX_EXACT_ROWS) == pbnn.NUTS()
    assert default_sampler(bound(torch.nn.Linear(2, 1)), 10_000) == pbnn.SGHMC()
    work = [Costs.of(model, n).total(default_sampler(model, n)) for n in 10 ** np.arange(4, 8)]
    assert (np.diff(np.log10(work)) < np.log10(12)).all()


@pytest.mark.slow
@expects_outside
def test_a_long_table_is_sampled_on_minibatches_and_says_so():
    X = data(rows=4_000)[0]
    y = X @ [1.0, -1.0] + 0.8 * np.random.default_rng(1).normal(size=len(X))
    model = pbnn.BNN(pbnn.MLP(()), pbnn.Gaussian(0.5), pbnn.Prior(weight=9.0, bias=9.0))
    posterior = pbnn.fit(model, X, y)
    assert "SGHMC's draws are approximate" in posterior.diagnostics().advice
    assert "approximate" in pbnn.stack([posterior, posterior]).diagnostics().advice
    design = np.column_stack([X, np.ones(len(X))])
    exact = design[:50] @ np.linalg.lstsq(design, y)[0]
    spread = (
        0.5
        * y.std()
        * np.sqrt((design[:50] @ np.linalg.inv(design.T @ design) * design[:50]).sum(1))
    )
    predictive, draws = posterior.predict(X[:50]), posterior.diagnostics().min_ess
    assert np.abs((predictive.mean - exact) / spread).max() < 4 / np.sqrt(draws)
    assert predictive.epistemic_std == pytest.approx(spread, rel=4 / np.sqrt(2 * draws))


def test_a_long_table_gets_a_wider_network_with_bins():
    X, y = data(rows=4_000)
    short, long = (pbnn.BNN.for_data(X[:n], y[:n]).network for n in (1_000, 4_000))
    assert sum(long.hidden) > sum(short.hidden) and long.bins > short.bins


@pytest.mark.slow
@expects_outside
@pytest.mark.filterwarnings("ignore:.* far from the rest")
def test_the_noise_of_a_medium_table_with_repeated_rows_does_not_collapse():
    table = pd.read_csv(shared_file("outside/tabarena/wine.csv.gz")).query("test == 0")
    X = table.drop(columns="test").sample(frac=1, random_state=1)
    y = X.pop("target")
    posterior = pbnn.fit(pbnn.BNN.for_data(X[:3500], y[:3500]), X[:3500], y[:3500])
    assert posterior.predict(X[3500:]).score(y[3500:])["coverage"] > 0.85
