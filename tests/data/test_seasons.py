"""A date enters as a trend and as the waves of the cycles that the training rows show."""

import numpy as np
import pandas as pd
import pytest

import pbnn
from tests.cases import METHODS, ROOT, every_method

pytestmark = pytest.mark.filterwarnings("ignore:The model does not reproduce its data")
LINE, YEAR = pbnn.BNN(pbnn.MLP(())), 365.2425
DAILY = pd.date_range("2020-01-01", "2022-12-31")
HOURLY = pd.date_range("2024-03-01", periods=24 * 45, freq="h")


def days(dates):
    return np.asarray((dates - pd.Timestamp(0)) / pd.Timedelta(days=1))


def wave(dates, period):
    return np.sin(2 * np.pi * days(dates) / period)


def noisy(signal, scale=0.1):
    return signal + scale * np.random.default_rng(0).standard_normal(len(signal))


def line(X, y=None):
    X = pd.DataFrame(X)
    return pbnn.fit(LINE, X, noisy(np.zeros(len(X))) if y is None else y, pbnn.Laplace())


def seasons(posterior):
    return [name.split("](")[1][:-1] for name in posterior.hyperparameters if "](" in name]


def harmonics(X):
    column = LINE._encode(pd.DataFrame(X), np.arange(len(X["t"]))).inputs.columns[0]
    return {season.name: season.harmonics for season in column.seasons if season.harmonics}


def rmse(found, truth):
    return np.sqrt(np.mean(np.square(found - truth)))


@pytest.mark.parametrize(
    ("dates", "expected"),
    [
        (DAILY, {"year": 6, "week": 3}),
        (DAILY[:400], {"week": 3}),  # one summer could as well be a bend in the trend
        (DAILY[:400].append(pd.DatetimeIndex(["1900-01-01"])), {"week": 3}),
        (DAILY[:9], {}),
        (DAILY[::7], {"year": 6}),
        (HOURLY, {"week": 3, "day": 4}),
        (HOURLY[:72], {"day": 4}),
        (HOURLY[:120:6], {"day": 2}),
        (pd.date_range("2010", periods=60, freq="MS"), {"year": 6}),
        (pd.period_range("2010", periods=40, freq="Q"), {"year": 2}),
        (pd.date_range("1980", periods=40, freq="YS"), {}),
        (DAILY[[0] * 20], {}),
    ],
)
def test_a_cycle_needs_dates_that_span_it_and_are_fine_enough(dates, expected):
    assert harmonics({"t": dates}) == expected


def test_a_column_that_tells_the_phase_keeps_that_effect_to_itself():
    assert harmonics({"t": DAILY, "weekday": DAILY.day_name()}) == {"year": 6}
    assert harmonics({"t": HOURLY, "hour": HOURLY.hour}) == {"week": 3}
    assert harmonics({"t": DAILY, "weekend": DAILY.day_of_week > 4}) == {"year": 6, "week": 3}
    twice = DAILY.repeat(4) + pd.to_timedelta(np.tile([0, 6, 12, 18], len(DAILY)), "h")
    rain = np.random.default_rng(0).random(len(DAILY)).repeat(4)  # one phase each, but never again
    assert "year" in harmonics({"t": twice, "rain": rain})


def test_a_linear_model_is_harmonic_regression():
    y = noisy(wave(DAILY, YEAR) + (DAILY.day_of_week == 6) + days(DAILY) / 900)
    ahead = pd.date_range("2023-01-01", periods=365)

    def design(dates):
        angles = 2 * np.pi * days(dates)[:, None] * np.arange(1, 7) / YEAR
        weekdays = np.eye(7)[dates.day_of_week]
        return np.column_stack([days(dates) - 19_000, np.sin(angles), np.cos(angles), weekdays])

    vague = pbnn.BNN(pbnn.MLP(()), pbnn.Gaussian(0.1), pbnn.Prior(weight=1e3, bias=1e3))
    found = pbnn.fit(vague, {"t": DAILY}, y, pbnn.Laplace()).predict({"t": ahead}).mean
    np.testing.assert_allclose(
        found, design(ahead) @ np.linalg.lstsq(design(DAILY), y, rcond=None)[0], atol=1e-5
    )


def test_each_season_has_a_scale_of_its_own():
    X, y = {"t": DAILY}, noisy(wave(DAILY, YEAR))
    scales = line(X, y).hyperparameters
    assert scales["weight_1[t](year)"] > 10 * scales["weight_1[t](week)"]
    without = LINE.fix(scales | {"weight_1[t](year)": 1e-6})
    assert pbnn.fit(without, X, y, pbnn.Laplace()).predict(X).mean.std() < 0.5 * y.std()
    assert seasons(pbnn.fit(without, {"t": DAILY[:60]}, y[:60], pbnn.Laplace())) == ["week"]


@every_method
@pytest.mark.slow
def test_every_method_forecasts_the_seasons(method, tmp_path):
    rng = np.random.default_rng(0)
    dates = DAILY[np.sort(np.append(rng.choice(730, 200, replace=False), range(730, 1090, 9)))]
    X = pd.DataFrame({"t": dates, "idle": rng.normal(size=240), "dose": rng.normal(size=240)})
    truth = 2 * wave(dates, YEAR) + wave(dates, 7) + 0.5 * X["dose"]
    model = pbnn.BNN(pbnn.MLP([6], skip=True))
    posterior = pbnn.fit(model, X[:200], noisy(truth[:200], 0.2), METHODS[method])
    predictive = posterior.predict(X[200:])
    assert rmse(predictive.mean, truth[200:]) < 0.35  # half of what the week alone would leave
    assert not predictive.outside.any()

    assert list(posterior.importance().index) == ["t", "dose", "idle"]
    slopes = posterior.gradient(X[:20]).mean
    assert list(slopes) == ["idle", "dose"]
    up, down = (posterior.predict(X[:20].assign(dose=X["dose"] + h)).mean for h in (0.01, -0.01))
    np.testing.assert_allclose(slopes["dose"], (up - down) / 0.02, atol=0.01)
    if method != "dropout":
        assert posterior.relevance().idxmax() == "t"

    candidates = X[200:].assign(idle=0.0, dose=0.0)
    best = pd.DatetimeIndex(pbnn.suggest(posterior, candidates)["t"])
    assert 2 * wave(best, YEAR) + wave(best, 7) > 2
    posterior.save(tmp_path / "fit")
    np.testing.assert_array_equal(pbnn.load(tmp_path / "fit").predict(X[200:]).std, predictive.std)


@pytest.mark.parametrize(
    ("dates", "inside", "outside"),
    [
        (DAILY, ["2023-12-31", "2020-01-01"], ["2025-01-01", "2019-11-01", "2021-05-05 12:00"]),
        (DAILY[:300], ["2020-12-31"], ["2021-03-01"]),
        (pd.date_range("1980", "2020", freq="MS"), ["2021-12-15"], ["2023-01-01"]),
        (DAILY[DAILY.day_of_week < 5], ["2023-01-06", "2023-01-09"], ["2021-01-09", "2023-01-08"]),
        (DAILY[DAILY.month.isin([6, 7, 8])], ["2023-07-01"], ["2021-01-01"]),
        (HOURLY[HOURLY.hour.isin(range(8, 18))], ["2024-04-20 17:30"], ["2024-03-20 02:00"]),
        (pd.date_range("1980", "2020", freq="YS"), ["2000-06-01"], ["2040-01-01"]),
    ],
)
def test_a_forecast_is_outside_past_the_horizon_or_at_a_phase_never_seen(dates, inside, outside):
    posterior = line({"t": dates})
    assert not posterior.predict({"t": inside}).outside.any()
    with pytest.warns(pbnn.InputWarning, match="outside what the fit saw: 't', first in row 0"):
        assert posterior.predict({"t": outside}).outside.all()


def test_a_forecast_is_still_judged_by_its_other_columns():
    price = noisy(np.linspace(0, 1, len(DAILY)), 0.05)
    posterior = line({"t": DAILY, "price": price}, price[::-1])
    with pytest.warns(pbnn.InputWarning, match="1 row outside .* combination of 't', 'price'"):
        found = posterior.predict({"t": ["2024-06-01"] * 2, "price": [1.0, 0.1]})
    assert found.outside.tolist() == [False, True]


def test_gaps_are_filled_in_keeping_with_the_season():
    heat = noisy(wave(DAILY, YEAR), 0.2)
    X = pd.DataFrame({"t": DAILY, "heat": heat})
    summer = X[wave(DAILY, YEAR) > 0.9][::10]
    for y, missing in ((heat, "heat"), (wave(DAILY, YEAR), "t")):
        posterior = line(X, y + 0.05 * np.random.default_rng(1).standard_normal(len(y)))
        with pytest.warns(pbnn.InputWarning, match="averages over the values"):
            found = posterior.predict(summer.assign(**{missing: None}))
        assert abs(found.mean.mean() - y[summer.index].mean()) < 0.2  # the year's average is 0
        assert found.std.mean() < 0.5 * y.std()


def test_a_missing_date_is_any_date_like_those_seen():
    dates = DAILY[DAILY.day_of_week < 5]
    y = noisy(wave(dates, YEAR) + 2 * wave(dates, 7))
    with pytest.warns(pbnn.InputWarning, match="averages over the values"):
        found = line({"t": dates}, y).predict({"t": [pd.NaT]})
    assert abs(found.mean[0] - y.mean()) < 4 * y.std() / 8  # of 64 draws
    assert found.std[0] == pytest.approx(y.std(), rel=0.25)
    assert not found.outside.any()

    X = pd.DataFrame({"t": dates.where(np.arange(len(dates)) % 20 > 0)})
    with pytest.warns(pbnn.InputWarning, match="flagged to the network"):
        posterior = line(X, np.where(X["t"].isna(), 5.0, y))
        assert posterior.predict(X[:1]).mean[0] == pytest.approx(5, abs=0.1)
    pd.testing.assert_series_equal(
        posterior.training_data[0]["t"].dt.round("s").dt.as_unit("s"), X["t"].dt.as_unit("s")
    )


def test_the_day_follows_the_clock_of_the_fit(tmp_path):
    local = HOURLY.tz_localize("UTC").tz_convert("America/New_York")  # the clocks change in March
    truth = wave(local.tz_localize(None), 1)
    line({"t": local}, noisy(truth)).save(tmp_path / "fit")
    posterior = pbnn.load(tmp_path / "fit")
    expected = posterior.predict({"t": local}).mean
    assert rmse(expected, truth) < 0.03  # in UTC it would be 0.07
    pd.DataFrame({"t": local, "other": 1}).to_csv(tmp_path / "new.csv", index=False)
    for same in (
        {"t": local.tz_convert("Asia/Tokyo")},
        {"t": local.tz_localize(None)},
        {"t": local.astype(str)},
        pbnn.read_table(tmp_path / "new.csv"),
        posterior.training_data[0],
    ):
        np.testing.assert_allclose(posterior.predict(same).mean, expected, atol=1e-6)
    updated = posterior.update({"t": local[:2].tz_convert("Asia/Tokyo")}, truth[:2])
    np.testing.assert_allclose(updated.predict({"t": local}).mean, expected, atol=0.01)
    with pytest.warns(pbnn.InputWarning, match="has a time zone, but had none at the fit"):
        line({"t": HOURLY}).predict({"t": local[:5]})


def test_polars_keeps_its_zone():
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame({"t": HOURLY.to_numpy().astype("M8[us]")})
    frame = frame.with_columns(polars.col("t").dt.replace_time_zone("Asia/Tokyo"))
    posterior = pbnn.fit(LINE, frame, noisy(wave(HOURLY, 1)), pbnn.Laplace())
    assert rmse(posterior.predict({"t": HOURLY}).mean, wave(HOURLY, 1)) < 0.03


def test_an_update_gains_the_seasons_of_the_whole_table():
    X, y = pd.DataFrame({"t": DAILY[:600]}), noisy(wave(DAILY[:600], YEAR))
    first, whole = line(X[:520], y[:520]), line(X, y)
    updated = first.update(X[520:], y[520:])
    assert (seasons(first), seasons(updated)) == (["week"], ["year", "week"])
    np.testing.assert_allclose(updated.predict(X).std, whole.predict(X).std)


@pytest.mark.filterwarnings("ignore::pbnn.InputWarning")
@pytest.mark.slow
def test_a_fit_of_an_earlier_release_has_no_seasons_until_it_is_updated(tmp_path):
    pbnn.load(ROOT / "tests" / "archives" / "v1-laplace.pbnn").save(tmp_path / "fit")
    posterior = pbnn.load(tmp_path / "fit")
    X, y = posterior.training_data
    assert "day" in X and not seasons(posterior)
    assert seasons(posterior.update(X[:2], y[:2] + 1)) == ["week"]


@pytest.mark.parametrize(
    ("dates", "label", "step"),
    [
        (DAILY[:200], "t", "1D"),
        (DAILY, "t (on Fridays)", "7D"),
        (HOURLY[:500], "t", "1h"),
        (pd.date_range("2024", periods=1601, freq="3h"), "t (at 00:00)", "1D"),
    ],
)
def test_a_curve_follows_a_cycle_or_holds_it_still(dates, label, step):
    posterior = line({"t": dates}, noisy(wave(dates, 7) + wave(dates, 1)))
    ax = pbnn.plot.effect(posterior, "t")
    drawn = pd.DatetimeIndex(ax.lines[0].get_xdata()).round("s")
    assert ax.get_xlabel() == label
    assert drawn.isin(dates).all() and set(drawn[1:] - drawn[:-1]) == {pd.Timedelta(step)}


def test_another_columns_curve_is_at_a_date_that_some_row_has():
    X = pd.DataFrame({"t": DAILY[:200], "dose": np.random.default_rng(1).random(200)})
    y = noisy(X["dose"] + 5 * (DAILY[:200].day_of_week == DAILY[100].day_of_week))
    at, heights = pbnn.plot.effect(line(X, y), "dose").lines[0].get_data()
    assert min(rmse(heights, at), rmse(heights, at + 5)) < 0.1
