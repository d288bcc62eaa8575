import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pyro.infer.autoguide import AutoNormal

import pbnn
from tests.cases import BRIEF, METHODS, ROOT, data, every_method, model, qualified, quiet_fit
from tests.truths import LINEAR, assert_mean, linear_data, linear_regression

STRAIGHT = pbnn.BNN(pbnn.MLP(()))
pytestmark = pytest.mark.filterwarnings("ignore::pbnn.ConvergenceWarning")


@pytest.mark.parametrize("method", ["laplace", "gp"])
@pytest.mark.parametrize("bnn", [LINEAR, STRAIGHT], ids=["fixed", "learnt"])
def test_on_a_linear_model_it_is_a_fit_of_all_the_rows(bnn, method):
    X, y = linear_data(40)
    updated = pbnn.fit(bnn, X[:34], y[:34], METHODS[method]).update(X[34:], y[34:])
    whole = pbnn.fit(bnn, X, y, METHODS[method])
    np.testing.assert_allclose(
        updated.predict(X).to_frame(), whole.predict(X).to_frame(), atol=1e-6
    )
    assert updated.log_evidence == pytest.approx(whole.log_evidence)


@pytest.mark.parametrize("sampler", [pbnn.NUTS, pbnn.HMC, pbnn.SGHMC])
@pytest.mark.slow
def test_chains_that_go_on_sample_the_posterior_of_all_the_rows(sampler):
    X, y = linear_data(40)
    y[34:] += 2  # so that ignoring the new rows would show
    updated = pbnn.fit(LINEAR, X[:34], y[:34], sampler(draws=500)).update(X[34:], y[34:])
    assert "age" in updated._result.state
    draws, (mean, variance) = updated.mean_draws(X[:3]), linear_regression(X, y).at(X[:3])
    assert draws.shape == (4, 500, 3)
    assert_mean(draws.reshape(-1, 3), mean)
    assert_mean((draws.reshape(-1, 3) - mean) ** 2, variance)


@every_method
@pytest.mark.slow
def test_an_update_after_loading_learns_what_the_new_rows_say(method, tmp_path):
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(-2, 1, 120), rng.uniform(1.5, 2, 20))
    y = np.abs(x - 1) + 0.1 * rng.normal(size=140)
    chosen = {"svi": pbnn.SVI(steps=400, draws=100, lr=0.04)}.get(method, METHODS[method])
    quiet_fit(model(), x[:120], y[:120], chosen).save(tmp_path / "fit")
    first = pbnn.load(tmp_path / "fit")
    updated = first.update(x[120:], y[120:])
    with pytest.warns(pbnn.InputWarning, match="outside"):
        before = first.predict(x[120:]).score(y[120:])["rmse"]
    assert updated.predict(x[120:]).score(y[120:])["rmse"] < before / 2
    assert len(first.training_data[1]) == 120
    np.testing.assert_allclose(updated.training_data[0]["x0"], x)
    assert updated.training_data[1].index.equals(pd.Index(range(140)))


@pytest.mark.slow
def test_choices_are_made_afresh_once_the_table_has_grown_by_a_quarter():
    (X, y), ages = data(rows=60), []
    posterior = quiet_fit(model(), X[:40], y[:40], BRIEF["hmc"])
    for start in range(40, 60, 4):
        posterior = posterior.update(X[start : start + 4], y[start : start + 4])
        ages.append("age" in posterior._result.state)
    assert ages == [True, True, False, True, True]


@pytest.mark.filterwarnings("ignore::pbnn.InputWarning")
def test_new_levels_gaps_and_spellings_end_as_in_a_fit_of_the_whole_table():
    X, y = data("categorical")
    frame = pd.DataFrame({
        "id": [f"r{row}" for row in range(48)],
        "dose": X[:, 0],
        "site": ["north", "south"] * 22 + ["east"] * 4,
        "day": pd.date_range("2024-01-01", periods=48),
        "fixed": [1.0] * 46 + [2.0] * 2,
        "flag": X[:, 1] > 0,
    })  # fmt: skip
    frame.loc[45, "dose"], y = np.nan, pd.Series(y, name="grade")
    bnn = replace(STRAIGHT, likelihood=pbnn.Categorical())
    new = frame[40:].iloc[:, ::-1].replace({"site": {"north": "NORTH"}})
    updated = pbnn.fit(bnn, frame[:40], y[:40], pbnn.GPLimit()).update(new, y[40:])
    whole = pbnn.fit(bnn, frame, y, pbnn.GPLimit())
    np.testing.assert_allclose(updated.predict(frame).probs, whole.predict(frame).probs, atol=1e-6)
    assert updated.importance().loc["id", "importance"] == 0


def test_qualifiers_of_old_and_new_rows_are_joined():
    X, y, given = qualified("gaussian")
    old, new = ({name: one[rows] for name, one in given.items()} for rows in np.s_[:40, 40:])
    first = pbnn.fit(STRAIGHT, X[:40], y[:40], pbnn.GPLimit(), **old)
    whole = pbnn.fit(STRAIGHT, X, y, pbnn.GPLimit(), **given)
    assert first.update(X[40:], y[40:], **new).log_evidence == pytest.approx(whole.log_evidence)


@pytest.mark.filterwarnings("ignore::pbnn.InputWarning")
@pytest.mark.parametrize("name", ["v1-nuts", "v1-laplace"])
@pytest.mark.slow
def test_fits_of_the_first_release_can_be_updated(name):
    posterior = pbnn.load(ROOT / "tests" / "archives" / f"{name}.pbnn")
    X, y = posterior.training_data
    assert len(posterior.update(X[:2], y[:2] + 1).training_data[1]) == len(y) + 2
    with pytest.raises(pbnn.InputError, match="already holds these rows"):
        posterior.update(X[:4], y[:4])


def test_what_cannot_be_updated_says_why():
    (X, y), guide = linear_data(), pbnn.SVI(lambda program: AutoNormal(program), steps=5, draws=5)
    own, posterior = quiet_fit(LINEAR, X, y, guide), pbnn.fit(LINEAR, X, y, pbnn.Laplace())
    assert len(own.update(X[:1], y[:1] + 1).training_data[1]) == 31
    for call, message in [
        (lambda: pickle.loads(pickle.dumps(own)).update(X, y + 1), "code of your own"),
        (lambda: pbnn.sample_prior(LINEAR, X, y).update(X, y), "'prior' cannot be updated"),
        (lambda: posterior.update(X[:, :2], y), "2 columns, but the fit had 3"),
        (lambda: posterior.update(X, y[:5]), "30 rows, but y has 5"),
        (lambda: posterior.update(X[:1], [np.nan]), "No new row has a value"),
    ]:
        with pytest.raises(pbnn.InputError, match=message):
            call()


@pytest.mark.parametrize("method", ["laplace", "dropout"])
@pytest.mark.slow
def test_rows_that_widen_the_target_leave_the_noise_as_it_is(method):
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(0, 1, 120), rng.uniform(1.5, 3, 10))
    y, bnn = 3 * x + 0.1 * rng.normal(size=130), pbnn.BNN(pbnn.MLP([8]))
    updated = quiet_fit(bnn, x[:120], y[:120], METHODS[method]).update(x[120:], y[120:])
    fresh = quiet_fit(bnn, x, y, METHODS[method])
    noises = (one.predict([0.5]).aleatoric_std for one in (updated, fresh))
    np.testing.assert_allclose(*noises, rtol=0.1)


def test_it_warns_of_copied_rows_and_new_levels_and_takes_one_row_as_a_series():
    X, y = data("two-targets")
    X = pd.DataFrame(X, columns=["a", "b"]).assign(kind=["u", "v"] * 24)
    y = pd.DataFrame(y, columns=["p", "q"])
    posterior = pbnn.fit(STRAIGHT, X[:40], y[:40], pbnn.Laplace())
    with pytest.warns(pbnn.InputWarning, match="2 rows left out as copies, first row 38"):
        posterior.update(X[38:], y[38:])
    with pytest.warns(pbnn.InputWarning, match="'kind' gains a level .*'w'") as caught:
        posterior.update(X[40:].assign(kind="w"), y[40:])
    assert caught[0].filename == __file__
    found = posterior.update(X.iloc[40], y.iloc[40]).training_data[1]
    np.testing.assert_allclose(found, y[:41])
