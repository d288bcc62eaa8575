import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_sample_weight_equivalence_on_dense_data,
    parametrize_with_checks,
)

import pbnn
from pbnn.sklearn import BNNClassifier, BNNRegressor
from tests.cases import BRIEF, briefly_fitted, data, every_method, model

pytestmark = pytest.mark.filterwarnings(
    "ignore::pbnn.ConvergenceWarning", "ignore::pbnn.InputWarning"
)
QUICK = pbnn.HMC(draws=7, warmup=40, chains=1, steps=20)


@parametrize_with_checks(
    [BNNRegressor(method=QUICK, hidden=[4]), BNNClassifier(method=QUICK, hidden=[4])],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "the posteriors agree, but not the draws"
    },
)
@pytest.mark.slow
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [BNNRegressor, BNNClassifier])
def test_weights_equal_repeated_rows_where_the_fit_is_exact(estimator):
    likelihood = pbnn.Gaussian(0.5) if estimator is BNNRegressor else pbnn.Categorical()
    bnn = pbnn.BNN(pbnn.MLP(()), likelihood, pbnn.Prior(weight=1.0, bias=1.0))
    check_sample_weight_equivalence_on_dense_data("", estimator(bnn, pbnn.GPLimit()))


def test_auto_chooses_the_model_from_the_training_rows():
    X, y = data()
    regressor = BNNRegressor("auto", QUICK).fit(X, np.exp(y / 3))
    assert regressor.posterior_.model == pbnn.BNN.for_data(X, np.exp(y / 3))
    assert regressor.posterior_.model.transform == "power" and regressor.model == "auto"
    classifier = BNNClassifier("auto", QUICK, hidden=[3]).fit(X, (y > 10) * 7)
    assert classifier.posterior_.model.network.hidden == (3,)
    assert list(classifier.classes_) == [0, 7]


def test_ordered_classes_are_sorted_as_scikit_learns_scores_expect():
    X, y = data("ordinal")
    estimator = BNNClassifier(model("ordinal"), pbnn.GPLimit()).fit(X, y)
    expected = estimator.posterior_.predict(X).score(y)["log_likelihood"]
    assert get_scorer("neg_log_loss")(estimator, X, y) == pytest.approx(expected)


@every_method
@pytest.mark.slow
def test_estimators_equal_the_api_after_cloning_and_pickling(method):
    X, y = data()
    estimator = clone(BNNRegressor(method=BRIEF[method], hidden=[6])).fit(X, y)
    mean, std = pickle.loads(pickle.dumps(estimator)).predict(X, return_std=True)
    np.testing.assert_allclose(
        [mean, std], [briefly_fitted(method).predict(X).mean, briefly_fitted(method).predict(X).std]
    )
    _, labels = data("categorical")
    classifier = BNNClassifier(method=BRIEF[method], hidden=[6]).fit(X, labels)
    np.testing.assert_allclose(
        classifier.predict_proba(X), briefly_fitted(method, "categorical").predict(X).probs
    )
    assert list(classifier.classes_) == ["high", "low", "mid"]


def test_grid_search_over_a_pipeline_prefers_hidden_units():
    pipeline = make_pipeline(StandardScaler(), BNNRegressor(method=pbnn.Laplace(guard=False)))
    search = GridSearchCV(pipeline, {"bnnregressor__hidden": [(), (4,)]}, cv=2).fit(*data(rows=80))
    assert search.best_params_ == {"bnnregressor__hidden": (4,)}


def test_frames_keep_their_names_and_text():
    X, y = data()
    frame = pd.DataFrame({"a": X[:, 0], "side": np.where(X[:, 1] > 0, "left", "right")})
    estimator = BNNRegressor(method=pbnn.GPLimit()).fit(frame, y)
    assert (
        list(estimator.feature_names_in_)
        == list(estimator.posterior_.relevance().index)
        == ["a", "side"]
    )
    np.testing.assert_array_equal(estimator.predict(frame[["side", "a"]]), estimator.predict(frame))
    with pytest.raises(pbnn.InputError, match="BNNClassifier cannot use Gaussian"):
        BNNClassifier(pbnn.BNN()).fit(frame, y > 10)


@pytest.mark.slow
def test_a_stack_as_the_model():
    X, y = data()
    regressor = BNNRegressor("stack", effort=0.1).fit(X, y)
    assert isinstance(regressor.posterior_, pbnn.Stack) and regressor.score(X, y) > 0.9
    codes = np.where(y > 10, 7, 3)
    classifier = BNNClassifier("stack", effort=0.1).fit(X, codes)
    assert classifier.classes_.tolist() == [3, 7] and classifier.score(X, codes) > 0.85
    for estimator in (BNNRegressor("stack", hidden=[4]), BNNRegressor(effort=2.0)):
        with pytest.raises(pbnn.InputError, match='model="stack"'):
            estimator.fit(X, y)
