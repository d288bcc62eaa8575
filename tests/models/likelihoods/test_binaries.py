"""Several targets of yes or no."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import metrics

import pbnn
from pbnn import _report
from pbnn._workflow.comparison import beside_baselines
from tests.cases import METHODS, every_method, model, quiet_fit

pytestmark = pytest.mark.filterwarnings("ignore::pbnn.InputWarning")
LINEAR = pbnn.BNN(pbnn.MLP(()), pbnn.Bernoulli(), pbnn.Prior(weight=2.0, bias=2.0, groups="layer"))


def table(rows=150):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 2))
    probs = special.expit(3 * np.column_stack([X[:, 0], -X[:, 1], X.sum(1)]))
    is_yes = rng.random(probs.shape) < probs
    y = {
        "cracked": is_yes[:, 0],
        "bent": np.where(is_yes[:, 1], "yes", "no"),
        "hot": 1 * is_yes[:, 2],
    }
    return X, pd.DataFrame(y), is_yes, probs


@every_method
@pytest.mark.slow
def test_every_method_finds_each_probability_and_reloads(method, tmp_path):
    X, y, _, probs = table()
    y.loc[:9, "hot"] = np.nan
    quiet_fit(model("bernoulli"), X, y, METHODS[method]).save(tmp_path / "fit.pbnn")
    predictive = pbnn.load(tmp_path / "fit.pbnn").predict(X)
    assert np.abs(predictive.probs - probs).mean(0).max() < 0.1
    assert predictive.classes.tolist() == [[False, True], ["no", "yes"], [0, 1]]
    np.testing.assert_array_equal(predictive.labels[:, 1] == "yes", predictive.probs[:, 1] > 0.5)
    for joint in (False, True):
        share = (predictive.sample(200, joint=joint)[..., 1] == "yes").mean()
        assert share == pytest.approx(predictive.probs[:, 1].mean(), abs=0.03)
    lower, upper = predictive.interval(of="mean")
    assert (lower <= upper).all() and lower.shape == predictive.entropy.shape == (150, 3)
    assert predictive.to_frame()["bent_p"].tolist() == predictive.probs[:, 1].tolist()


def test_a_linear_model_equals_a_fit_for_each_target_and_scores_as_scikit_learn_does():
    X, y, is_yes, _ = table()
    posterior = pbnn.fit(LINEAR, X, y, pbnn.Laplace())
    apart = [pbnn.fit(LINEAR, X, y[name], pbnn.Laplace()) for name in y]
    assert posterior.log_evidence == pytest.approx(sum(one.log_evidence for one in apart))
    predictive = posterior.predict(X)
    for member in ("entropy", "mutual_information"):
        expected = np.transpose([getattr(one.predict(X), member) for one in apart])
        np.testing.assert_allclose(getattr(predictive, member), expected, atol=0.02)
    scores = pbnn.compare({"fit": posterior}, X, y[y.columns[::-1]]).iloc[0]
    truth, probs = is_yes.ravel(), predictive.probs.ravel()
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(truth, probs > 0.5))
    assert scores["brier"] == pytest.approx(metrics.brier_score_loss(truth, probs))
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(is_yes, predictive.probs))
    assert scores["log_likelihood"] == pytest.approx(-3 * metrics.log_loss(truth, probs), abs=0.01)


@pytest.mark.slow
def test_the_workflow_takes_them():
    X, y, is_yes, _ = table()
    assert pbnn.BNN.for_data(X, y[["cracked", "bent"]]).likelihood == pbnn.Bernoulli()
    assert pbnn.cross_validate(LINEAR, X, is_yes, pbnn.Laplace())["accuracy"].mean() > 0.75
    posterior = pbnn.fit(LINEAR, X[:100], y[:100], pbnn.Laplace()).update(X[100:], y[100:])
    assert posterior.training_data[1].astype(str).equals(y.astype(str))
    best = pbnn.suggest(posterior, 2 * X, target="bent")
    assert best["x1"].iloc[0] < -2 and posterior.gradient(X).mean["bent"]["x1"].max() < 0
    assert posterior.to_arviz(draws=10).posterior_predictive["y"].shape == (1, 10, 150, 3)
    with warnings.catch_warnings(action="ignore"):
        assert "Effect of x0 on bent" in _report.render(posterior, (X, y), beside_baselines)


def test_what_is_no_yes_or_no_is_refused():
    X, y, _, _ = table()
    with pytest.raises(pbnn.InputError, match="'hot' has 3"):
        pbnn.fit(LINEAR, X, y.assign(hot=np.arange(150) % 3), pbnn.Laplace())
    predictive = pbnn.fit(LINEAR, X, y.assign(hot=0), pbnn.Laplace()).predict(X)
    assert predictive.probs[:, 2].max() < 0.1
    with pytest.raises(pbnn.InputError, match="row 0: 'maybe' is not among"):
        predictive.score(y.assign(bent="maybe"))
    with pytest.raises(pbnn.InputError, match="Use probs"):
        predictive.interval()
