import numpy as np
import pandas as pd
import pytest

import pbnn
from pbnn import datasets
from tests.cases import ROOT

# Among so many new rows, a few always lie outside the training rows.
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.* outside what the fit saw:pbnn.InputWarning"),
]


@pytest.mark.parametrize(
    ("method", "most"), [(pbnn.NUTS(), 1.2), (pbnn.Laplace(), 1.3), (pbnn.GPLimit(), 1.3)], ids=repr
)
def test_error_is_near_the_noise_floor_and_noise_inputs_rank_last(method, most):
    model, errors = pbnn.read_model(ROOT / "models" / "robot-arm.toml"), []
    relevances = []
    for seed in range(5):
        X, y = datasets.robot_arm(400, seed=seed)
        posterior = pbnn.fit(model, X[:200], y[:200], method)
        errors.append(np.sum((posterior.predict(X[200:]).mean - y[200:].to_numpy()) ** 2))
        relevances.append(posterior.relevance())
        assert relevances[-1][["noise1", "noise2"]].max() < 0.25 * relevances[-1]["angle2"]
    # In one data set the copies may be switched off too, or a mode may keep a noise input.
    assert set(pd.DataFrame(relevances).median().nsmallest(2).index) == {"noise1", "noise2"}
    assert np.mean(errors) <= most * 400 * 0.05**2
