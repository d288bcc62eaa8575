import logging

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pbnn
from pbnn._progress import Monitor
from pbnn._workflow import automatic
from pbnn.inference.mcmc.run import Run
from tests.cases import data, expects_outside, sized_data

pytestmark = pytest.mark.slow
BRIEF = 0.2  # enough for all four members, on these few rows


@pytest.fixture(scope="module")
def pool():
    return pbnn.auto_fit(*data(rows=120), effort=BRIEF)


def work_of(stack):
    """In leapfrog steps of the kept draws, for each member."""
    return np.array([one._result.stats["n_steps"].sum() for one in stack.members])


@expects_outside
def test_it_comes_close_to_the_true_density(pool):
    X, y = data(rows=2000, seed=1)
    truth = stats.norm(10 + 3 * (np.sin(1.5 * X[:, 0]) + 0.5 * X[:, 1]), 0.6)
    scores = pool.predict(X).score(y)
    assert truth.logpdf(y).mean() - scores["log_likelihood"] < 0.2
    assert 0.85 < scores["coverage"] < 0.97 and pool.diagnostics().verdict == "usable"


def test_members_differ_and_are_ordinary_fits(pool):
    assert len({one.model for one in pool.members}) == 4
    assert {type(one.model.likelihood) for one in pool.members} == {pbnn.Mixture, pbnn.Gaussian}
    assert pool.members[0].to_arviz().posterior["f"].shape[:2] == (2, 50)
    assert "every member" in repr(pool) and f"weight {pool.weights[0]:.2f}" in repr(pool)


def test_a_seed_repeats_it_on_any_number_of_threads(pool, caplog):
    X, y = data(rows=120)
    with joblib.parallel_config(n_jobs=1), caplog.at_level(logging.INFO, "pbnn"):
        again = pbnn.auto_fit(X, y, effort=BRIEF, progress=False)
    np.testing.assert_array_equal(again.predict(X).mean, pool.predict(X).mean)
    assert "wide: MLP([32, 16, 16], skip=True), Gaussian()" in caplog.text
    assert f"Weights: bins {pool.weights[0]:.2f}, wide" in caplog.text
    assert not np.array_equal(pbnn.auto_fit(X, y, effort=BRIEF, seed=1).weights, pool.weights)


@expects_outside
def test_it_saves_extends_and_updates(pool, tmp_path):
    pool.save(tmp_path / "fit.pbnn")
    loaded, (X, y) = pbnn.load(tmp_path / "fit.pbnn"), data(rows=10, seed=2)
    np.testing.assert_array_equal(loaded.predict(X).mean, pool.predict(X).mean)
    assert loaded.extend(5).members[0].mean_draws(X).shape == (2, 55, 10)
    assert len(loaded.update(X, y).training_data[0]) == 130


def test_work_goes_to_the_members_that_are_not_losing_and_only_if_it_is_needed(monkeypatch):
    def fitted(error):
        monkeypatch.setattr(automatic, "_error", lambda _: error)
        return work_of(pbnn.auto_fit(*data(), effort=BRIEF))

    monkeypatch.setattr(pbnn.Stack, "weights", np.array([0.6, 0.02, 0.38, 0.0]))
    settled, unsettled = fitted(0.001), fitted(1.0)
    assert (unsettled > settled).tolist() == [True, False, True, False]


@pytest.mark.filterwarnings("ignore::pbnn.ConvergenceWarning")
def test_the_least_effort_gives_one_member():
    assert pbnn.auto_fit(*data(), effort=1e-4).weights.tolist() == [1.0]


def test_ctrl_c_keeps_the_members_that_have_finished(monkeypatch):
    def interrupted(_):  # which the main thread calls as each member comes in
        raise KeyboardInterrupt

    monkeypatch.setattr("pbnn._progress.Part.finish", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        pbnn.auto_fit(*data(), effort=BRIEF)
    (member,) = caught.value.kept.members
    assert member.mean_draws(data()[0]).shape[:2] == (2, 50) and caught.value.kept.predict(
        data()[0]
    ).mean.shape == (48,)


def test_ctrl_c_during_the_verdict_keeps_every_member(monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(pbnn.Stack, "diagnostics", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        pbnn.auto_fit(*data(), effort=BRIEF)
    assert len(caught.value.kept.members) == 4


def test_ctrl_c_keeps_the_draws_of_a_lone_member(monkeypatch):
    sample_to = Run.sample_to

    def interrupted(run, _):
        sample_to(run, 10)
        raise KeyboardInterrupt

    monkeypatch.setattr(Run, "sample_to", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        pbnn.auto_fit(*data(), effort=1e-4)
    assert caught.value.kept.members[0].mean_draws(data()[0]).shape == (2, 10, 48)


@pytest.mark.parametrize("kind", ["categorical", "negative-binomial", "hurdle", "two-targets"])
def test_each_kind_of_target(kind):
    X, y = data(kind, rows=120)
    found = pbnn.auto_fit(X, y, effort=BRIEF)
    assert found.members[0].model.likelihood == pbnn.BNN.for_data(X, y).likelihood
    assert len(found.members) == 4 and found.check()["ok"].all()


def test_qualifiers_and_roles_reach_every_member():
    X, y = data()
    given = {"censored": 1 * (y > 13), "y_std": 0.1, "sample_weight": np.linspace(0.5, 1.5, 48)}
    for one in pbnn.auto_fit(X, y.clip(max=13), effort=BRIEF, **given).members:
        assert set(one._training.qualifiers.arrays()) == set(given)
    X, y = sized_data("binomial")
    found = pbnn.auto_fit(X, y, effort=BRIEF, trials=X.columns[1])
    assert {one.model.likelihood for one in found.members} == {pbnn.Binomial(X.columns[1])}


def test_a_repair_is_warned_of_once():
    X, y = data(rows=120)
    X[3, 0] = np.nan
    with pytest.warns(pbnn.InputWarning) as caught:
        pbnn.auto_fit(pd.DataFrame(X), y, effort=BRIEF)
    assert len(caught) == 1


@pytest.mark.parametrize("effort", [0, -1, "high", np.nan])
def test_a_bad_effort_is_named(effort):
    with pytest.raises(pbnn.InputError, match="effort must be a number"):
        pbnn.auto_fit(*data(), effort=effort)


def test_jobs_share_one_bar():
    moved, whole = [], Monitor()
    whole.advance = moved.append
    part = whole.part(30.0)
    part.begin("a job", 6)
    part.advance(2)
    part.finish()
    assert moved == [10.0, 20.0]
