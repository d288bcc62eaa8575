"""`MLP(bins=...)`: its features, its prior, and every use of a fit that has them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import pbnn
from pbnn.models.kernels import Kernel
from tests.cases import BRIEF, bound, quiet_fit
from tests.results.test_privacy import handed_over, recovered

pytestmark = pytest.mark.filterwarnings("ignore::pbnn.InputWarning")
SMALL = pbnn.BNN(pbnn.MLP([3, 2], skip=True, bins=4))
ADDITIVE = pbnn.BNN(pbnn.MLP((), bins=4))


def table(rows=80, seed=0):
    """A step in `a`, and a line in `b`. `level` has ties, on which its knots fall."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["a", "b"])
    X["level"] = rng.integers(4, size=rows) * 1.0
    return X, (X["a"] > 0.3) + 0.5 * X["b"] + 0.1 * rng.normal(size=rows)


def ramps(bnn, X, y):
    model, rows = bound(bnn, X, y)
    return model, rows.x, model.network.layers[-1].features(rows.x).numpy()


def test_each_column_gets_the_bins_that_its_values_allow():
    rng, rows = np.random.default_rng(0), 900
    X = pd.DataFrame(
        {
            "real": rng.lognormal(size=rows),
            "four": rng.integers(4, size=rows) * 0.1 + rng.integers(2, size=rows) * 1e-16,
            "two": rng.integers(2, size=rows),
            "one": np.ones(rows),
            "text": rng.choice(["a", "b", "c"], rows),
            "mostly zero": rng.exponential(size=rows) * (rng.random(rows) < 0.1),
            "gaps": np.where(rng.random(rows) < 0.3, np.nan, rng.normal(size=rows)),
            "day": pd.Timestamp("2024") + pd.to_timedelta(rng.uniform(0, 300, rows), "D"),
        }
    )
    model, x, features = ramps(pbnn.BNN(pbnn.MLP([2], bins=8)), X, rng.normal(size=rows))
    binning = model.network.binning
    spans = dict(zip(model.prior.bin_groups, binning.spans.values(), strict=True))
    counts = {name: span.stop - span.start for name, span in spans.items()}
    assert counts == {"real": 8, "four": 3, "mostly zero": 8, "gaps": 8, "day": 8}
    np.testing.assert_allclose(features.mean(0), 0, atol=0.01)
    np.testing.assert_allclose([features[:, one].var(0).sum() for one in spans.values()], 1, 0.02)
    shares = (x[:, :1].numpy() < binning.upper[spans["real"]]).mean(0)
    np.testing.assert_allclose(shares, np.arange(1, 9) / 8, atol=0.005)


@pytest.mark.parametrize("rows", [1, 9, 14, 15, 33])
def test_few_rows_get_few_bins(rows):
    model, _ = bound(pbnn.BNN(pbnn.MLP([2], bins=1_000)), *table(rows))
    assert np.sum(model.network.binning.inputs == 0) == (rows // 5 - 1) * (rows >= 15)


def test_the_prior_is_brownian_in_the_rank_and_leaves_the_plain_weights_alone():
    X, y = table(2_000)
    plain, _ = bound(pbnn.BNN(pbnn.MLP(())), X, y)
    model, rows = bound(pbnn.BNN(pbnn.MLP((), bins=50)), X, y)
    alpha, size = model.prior.precisions.value, plain.network.size
    expected = plain.prior.per_weight(plain.prior.precisions.value)
    assert torch.equal(model.prior.per_weight(alpha)[:size], expected)
    x = torch.zeros(4, 3, dtype=torch.float64)
    x[:, 0] = rows.x[:, 0].quantile(x.new_tensor([0.1, 0.3, 0.5, 0.9]))
    gram = Kernel.of(model, alpha)(x, x) - Kernel.of(plain, plain.prior.precisions.value)(x, x)
    increments = (gram.diag() + gram[0, 0] - 2 * gram[0])[1:]
    # Centred Brownian motion on [0, 1] has the mean variance 1/6. There are three inputs.
    np.testing.assert_allclose(increments, 6 * np.array([0.2, 0.4, 0.8]) * 0.05**2 / 3, 0.05)


@pytest.mark.parametrize("method", ["laplace", "gp"])
def test_an_additive_model_is_bayesian_linear_regression_on_the_ramps(method):
    prior = pbnn.Prior(weight=1.0, bias=1.0, fan_in=False)
    bnn = replace(ADDITIVE, likelihood=pbnn.Gaussian(0.5), prior=prior, standardize=False)
    (X, y), posterior = table(), quiet_fit(bnn, *table(), BRIEF[method])
    bins = posterior._bound.network.binning
    shares = ((X.to_numpy()[:, bins.inputs] - bins.lower) / (bins.upper - bins.lower)).clip(0, 1)
    design = np.column_stack([X, (shares - bins.centre) * bins.gain, np.ones(len(X))])
    covariance = design @ design.T + 0.25 * np.eye(len(X))
    mean = design @ design.T @ np.linalg.solve(covariance, y)
    np.testing.assert_allclose(posterior.predict(X).mean, mean, atol=1e-5)
    assert posterior.log_evidence == pytest.approx(
        stats.multivariate_normal.logpdf(y, cov=covariance)
    )


def test_the_jacobian_is_autograds():
    model, rows = bound(SMALL, *table())
    weights = model.network.initial(torch.Generator().manual_seed(0))
    expected = torch.func.jacrev(lambda one: model.network(one, rows.x))(weights)
    torch.testing.assert_close(model.network.linearise(weights, rows.x).jacobian(), expected)


@pytest.mark.parametrize("method", ["laplace", "nuts", "dropout", "svi", "gp"])
@pytest.mark.slow
def test_every_method_has_exact_slopes_and_survives_a_file(method, tmp_path):
    X, y = table()
    chosen = {"laplace": pbnn.Laplace(guard=False), "dropout": pbnn.Dropout(rate=0.02, steps=30)}
    posterior = quiet_fit(SMALL, X, y, chosen.get(method, BRIEF[method]))
    rows, steps = X[:6].copy(), 1e-6 * np.eye(3)
    knot = posterior._bound.network.binning.upper[1]
    rows.loc[:1, "a"] = X["a"].mean() + X["a"].std(ddof=0) * (knot + np.array([-1e-4, 1e-4]))
    means = [[posterior.predict(rows + sign * one).mean for one in steps] for sign in (1, -1)]
    np.testing.assert_allclose(
        posterior.gradient(rows).mean.T, np.subtract(*means) / 2e-6, atol=2e-3
    )
    function, point = posterior.to_torch(draws=8), torch.tensor(rows.to_numpy(), requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: function(x[:, None])[0].mean(0), point, atol=1e-4)

    posterior.save(tmp_path / "whole.pbnn")
    loaded = (
        pbnn.load(tmp_path / "whole.pbnn") if method == "gp" else handed_over(posterior, tmp_path)
    )
    gaps = rows.mask(np.eye(6, 3, dtype=bool))
    pd.testing.assert_frame_equal(
        loaded.predict(gaps).to_frame(), posterior.predict(gaps).to_frame()
    )
    assert loaded.model == SMALL


@pytest.mark.parametrize("engine", ["compiled", "pyro"])
@pytest.mark.slow
def test_the_samplers_engines_record_the_programs_density(engine):
    method = pbnn.HMC(draws=4, warmup=4, chains=1, steps=3, engine=engine)
    posterior = quiet_fit(SMALL, *table(), method)
    draws, program = posterior._approximation, posterior.to_pyro()
    last = draws.weights[0, -1], draws.alpha[0, -1], draws.beta[0, -1]
    expected = program.model.log_joint(program.rows, *last).item()
    assert posterior._result.stats["lp"][0, -1] == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
def test_the_column_with_a_step_alone_uses_its_bins():
    X, y = table(300)
    posterior = quiet_fit(pbnn.BNN(pbnn.MLP((), bins=16)), X, y, pbnn.NUTS(draws=100, chains=2))
    scales = posterior.hyperparameters
    assert scales["weight_bins[a]"] > 10 * max(
        scales["weight_bins[b]"], scales["weight_bins[level]"]
    )
    new, targets = table(500, seed=1)
    line = pbnn.fit(pbnn.BNN(pbnn.MLP(())), X, y, pbnn.Laplace())
    errors = [np.std(one.predict(new).mean - targets) for one in (posterior, line)]
    assert errors[0] < 0.6 * errors[1]
    assert posterior.relevance().idxmin() == posterior.importance().index[-1] == "level"
    assert posterior.relevance()["a"] > scales["weight_bins[a]"]
    fixed = bound(posterior.model.fix(scales), X[:12], y[:12])[0]  # too few rows for any bin
    assert not fixed.learns_scales


@pytest.mark.parametrize("new_level", [3.0, 7.0], ids=["as many bins", "one more"])
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*too few to judge")
def test_an_update_takes_the_knots_of_all_the_rows(new_level):
    X, y = table(86)
    X.loc[80:, "level"] = new_level
    updated = quiet_fit(SMALL, X[:80], y[:80], BRIEF["hmc"]).update(X[80:], y[80:])
    found, expected = updated._bound.network.binning, bound(SMALL, X, y)[0].network.binning
    np.testing.assert_allclose(found.upper, expected.upper)
    assert len(found) == 11 + (new_level > 3)


def test_no_knot_is_one_rows_value(tmp_path):
    X, y = table(60)
    bnn = pbnn.BNN(pbnn.MLP((), bins=100), standardize=False)
    quiet_fit(bnn, X, y, BRIEF["hmc"]).save(tmp_path / "fit.pbnn")
    for values in (X["a"].to_numpy(), X["b"].to_numpy()):
        assert set(recovered(values, tmp_path / "fit.pbnn")) <= {values.min(), values.max()}


def test_settings(tmp_path):
    (tmp_path / "model.toml").write_text("[network]\nhidden = [3, 2]\nskip = true\nbins = 4")
    assert pbnn.read_model(tmp_path / "model.toml") == SMALL
    assert repr(SMALL.network) == "MLP([3, 2], skip=True, bins=4)"
    for bad in (-1, 2.5, True):
        with pytest.raises(pbnn.InputError, match="bins must be a whole number of at least 0"):
            pbnn.MLP(bins=bad)
    X, y = table()
    net = SMALL.to_pyro_module(X, y)
    assert net(net.encode(X)).shape == (80, 1) and net.weight_bins.shape == (3, 11)
