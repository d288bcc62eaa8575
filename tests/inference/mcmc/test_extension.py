"""Chains that go on."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import pbnn
from pbnn._progress import Monitor
from pbnn._results.result import Interrupted
from tests.cases import ROOT, briefly_fitted, data, model, quiet_fit

pytestmark = pytest.mark.filterwarnings("ignore::pbnn.ConvergenceWarning")

SHORT = {"draws": 6, "warmup": 24, "chains": 2}


def module():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Tanh(), torch.nn.Linear(3, 1))


def assert_same_draws(one, other):
    for name in ("weights", "alpha", "beta"):
        assert torch.equal(getattr(one._approximation, name), getattr(other._approximation, name))
    stats, expected = one._result.stats, other._result.stats
    assert stats.keys() == expected.keys()
    for name, values in stats.items():
        np.testing.assert_allclose(values, expected[name], atol=1e-3)


@pytest.mark.parametrize(
    ("method", "bnn", "likelihood"),
    [
        (pbnn.NUTS(draws=6), model(), "gaussian"),
        (pbnn.HMC(**SHORT), model("categorical"), "categorical"),
        (pbnn.NUTS(**SHORT), pbnn.BNN(pbnn.MLP([3, 2], skip=True), pbnn.StudentT()), "two-targets"),
        (pbnn.SGHMC(batch_size=100, **SHORT), model(), "gaussian"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (pbnn.NUTS(max_depth=2, engine="pyro", **SHORT), model(), "gaussian"),
                (pbnn.HMC(steps=2, engine="pyro", **SHORT), model(), "gaussian"),
                (pbnn.SGHMC(draws=6, warmup=2, chains=1, batch_size=100), pbnn.BNN(module()), ""),
            ]
        ),
    ],
    ids=lambda value: repr(value) if isinstance(value, pbnn.Method) else "",
)
@pytest.mark.slow
def test_an_extended_run_is_one_that_was_as_long_from_the_start(method, bnn, likelihood, tmp_path):
    X, y = data(likelihood, rows=300)
    short, long = (pbnn.fit(bnn, X, y, replace(method, draws=draws)) for draws in (2, 6))
    short.extend(1).save(tmp_path / "fit.pbnn")
    network = None if isinstance(bnn.network, pbnn.MLP) else module()
    extended = pbnn.load(tmp_path / "fit.pbnn", network=network).extend(3)
    assert_same_draws(extended, long)
    assert repr(extended) == repr(long) and short._approximation.shape[1] == 2


@pytest.mark.parametrize("name", ["nuts", "hmc"])
@pytest.mark.slow
def test_a_version_1_fit_goes_on_from_its_last_draw(name):
    old = pbnn.load(ROOT / "tests" / "archives" / f"v1-{name}.pbnn")
    new, (chains, draws) = old.extend(100), old._approximation.shape
    assert new._approximation.shape == (chains, draws + 100)
    assert torch.equal(new._approximation.weights[:, :draws], old._approximation.weights)
    assert new._result.stats["acceptance_rate"][:, draws:].mean() > 0.6
    assert_same_draws(old.extend(40).extend(60), new)


def test_the_verdict_is_judged_anew(tmp_path):
    briefly_fitted("nuts").save(tmp_path / "fit.pbnn")
    short = pbnn.load(tmp_path / "fit.pbnn")
    assert "too few" in short.diagnostics().advice
    assert "too few" not in short.extend(100).diagnostics().advice


def test_what_cannot_be_extended_is_named():
    sampled = briefly_fitted("nuts")
    approximation = sampled._approximation
    sites = approximation.model.site_values(
        approximation.weights, approximation.alpha, approximation.beta
    )
    for posterior in (briefly_fitted("gp"), pbnn.Posterior.from_draws(model(), *data(), sites)):
        with pytest.raises(pbnn.InputError, match=r"Only the chains of NUTS.*'(gp|outside)'"):
            posterior.extend(10)
    for draws, message in [(0, "draws must be a whole number"), (10**9, "Take fewer draws")]:
        with pytest.raises(pbnn.InputError, match=message):
            sampled.extend(draws)


@pytest.mark.parametrize("after", [10, 100])
def test_an_interruption_keeps_the_draws_so_far(after, monkeypatch):
    method, count = pbnn.HMC(draws=60, warmup=24, chains=1, steps=5), iter(range(1000))
    whole = quiet_fit(model(), *data(), method)

    def advance(_):
        if next(count) == min(after, 50):
            raise KeyboardInterrupt

    monkeypatch.setattr(Monitor, "advance", advance)
    with pytest.raises(KeyboardInterrupt) as raised:
        pbnn.fit(model(), *data(), method)
    assert isinstance(raised.value, Interrupted) == (after > method.warmup)
    if after > method.warmup:
        kept = raised.value.kept
        assert_same_draws(kept.extend(60 - kept._approximation.shape[1]), whole)
