"""scikit-learn's and CatBoost's untuned models, as predictors of quantiles or probabilities."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import compose, ensemble, impute, linear_model, pipeline, preprocessing

LEVELS = (np.arange(50) + 0.5) / 50
_SEEDS = 5

# From X, y and the test rows: (levels, rows) quantiles, or (rows, sorted classes) probabilities.
Peer = Callable[[pd.DataFrame, pd.Series, pd.DataFrame], np.ndarray]


def is_numbers(y: pd.Series) -> bool:
    return y.dtype.kind in "iuf"


def encoded(X: pd.DataFrame, X_test: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    encoder = compose.make_column_transformer(
        (numbers, list(X.select_dtypes("number"))),
        remainder=preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return encoder.fit_transform(X), encoder.transform(X_test)


def linear(X: pd.DataFrame, y: pd.Series, X_test: pd.DataFrame) -> np.ndarray:
    x, x_test = encoded(X, X_test)
    if not is_numbers(y):
        return linear_model.LogisticRegression(max_iter=2_000).fit(x, y).predict_proba(x_test)
    mean, std = linear_model.BayesianRidge().fit(x, y).predict(x_test, return_std=True)
    return stats.norm.ppf(LEVELS[:, None], mean, std)


def forest(X: pd.DataFrame, y: pd.Series, X_test: pd.DataFrame) -> np.ndarray:
    """For numbers, Meinshausen's (2006) quantile forest."""
    x, x_test = encoded(X, X_test)
    if not is_numbers(y):
        return ensemble.RandomForestClassifier(300, random_state=0).fit(x, y).predict_proba(x_test)
    trees = ensemble.RandomForestRegressor(300, min_samples_leaf=3, random_state=0).fit(x, y)
    weights = np.zeros((len(x_test), len(x)))
    for leaves, test_leaves in zip(trees.apply(x).T, trees.apply(x_test).T, strict=True):
        shared = test_leaves[:, None] == leaves
        weights += shared / shared.sum(1, keepdims=True)
    rows = [np.quantile(y, LEVELS, weights=row, method="inverted_cdf") for row in weights]
    return np.transpose(rows)


def boosted(X: pd.DataFrame, y: pd.Series, X_test: pd.DataFrame) -> np.ndarray:
    """Five CatBoost models, each stopped early on a different fifth of the rows."""
    import catboost

    text = [name for name in X if X[name].dtype.kind not in "iuf"]
    X, X_test = (
        one.assign(**{n: one[n].astype(object).map(str) for n in text}) for one in (X, X_test)
    )
    settings = {"cat_features": text, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
    order = np.random.default_rng(0).permutation(len(y))
    order = order if is_numbers(y) else order[np.argsort(y.to_numpy()[order], kind="stable")]
    predictions = []
    for seed in range(_SEEDS):
        held = np.isin(np.arange(len(y)), order[seed::_SEEDS])
        if is_numbers(y):
            model = catboost.CatBoostRegressor(
                loss_function="RMSEWithUncertainty", random_seed=seed, **settings
            )
        else:
            model = catboost.CatBoostClassifier(random_seed=seed, **settings)
        model.fit(X[~held], y[~held], eval_set=(X[held], y[held]), early_stopping_rounds=50)
        predictions.append(model.predict(X_test) if is_numbers(y) else model.predict_proba(X_test))
    if not is_numbers(y):
        return np.mean(predictions, axis=0)
    means, variances = np.transpose(predictions, (2, 0, 1))
    return stats.norm.ppf(LEVELS[:, None], means.mean(0), np.sqrt(variances.mean(0) + means.var(0)))


def on_transformed_target(peer: Peer) -> Peer:
    """The peer on a Box-Cox transform of y, fitted as pbnn fits its own."""

    def transformed(X: pd.DataFrame, y: pd.Series, X_test: pd.DataFrame) -> np.ndarray:
        shift = y[y > 0].median() / 2 if (y == 0).any() else 0.0
        power = float(np.clip(stats.boxcox(y + shift)[1], 0.001, 1))
        z = peer(X, ((y + shift) ** power - 1) / power, X_test)
        return ((1 + power * z).clip(min=0) ** (1 / power) - shift).clip(min=0)

    return transformed


PEERS: dict[str, Peer] = {"linear": linear, "forest": forest, "catboost": boosted}
