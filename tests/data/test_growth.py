"""An update reads its rows as a fresh fit of the whole table would."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pbnn
from tests.cases import data, expects_misfit

pytestmark = pytest.mark.filterwarnings("ignore::pbnn.InputWarning")
STRAIGHT = pbnn.BNN(pbnn.MLP(()))
ROWS = 40


def columns(rng):
    late = np.arange(ROWS) >= rng.integers(8, 30)
    numbers, labels = rng.normal(size=ROWS), rng.choice(["a", "b", "c"], ROWS)
    return {
        "number": rng.lognormal(0, 2, ROWS),
        "gappy": np.where(rng.random(ROWS) < 0.3, np.nan, numbers),
        "mostly 0.3": np.where(rng.random(ROWS) < 0.85, 0.3, rng.normal(size=ROWS).round(1)),
        "constant at first": np.where(late, numbers, 7.0),
        "empty at first": np.where(late, numbers, np.nan),
        "labels, empty at first": np.where(late, labels, None),
        "one run each at first": [f"cat{row % 16}" for row in range(ROWS)],
        "identifier later": [f"p{row * is_late}" for row, is_late in enumerate(late)],
        "identifier": [f"id{row}" for row in range(ROWS)],
        "new level": np.where(late, "z", labels),
        "codes": pd.Categorical(rng.choice([1, 2, 10], ROWS) + 5 * late),
        "regions": pd.Categorical(np.where(late, "NA", labels)),
        "numbers as text": numbers.round(2).astype(str),
        "flag": rng.random(ROWS) < 0.5,
        "day": pd.Timestamp("2024", tz="CET") + pd.to_timedelta(rng.integers(0, 9999, ROWS), "h"),
        "wait": pd.to_timedelta(rng.integers(0, 9999, ROWS), "s"),
    }


@st.composite
def cases(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    every = columns(rng)
    names = draw(st.lists(st.sampled_from(list(every)[1:]), min_size=2, max_size=7, unique=True))
    X = pd.DataFrame({name: every[name] for name in ["number", *names]})
    kind = draw(st.sampled_from(["real", "two", "class"]))
    y = pd.DataFrame(rng.lognormal(size=(ROWS, 2)), columns=["p", "q"])
    y = y.mask((rng.random(y.shape) < 0.1) & (np.arange(ROWS) % 4 > 0)[:, None])
    y = y if kind == "two" else y["p"]
    bnn = replace(STRAIGHT, standardize=draw(st.sampled_from([True, "robust"])))
    options = {"sample_weight": rng.uniform(100, 900, ROWS)}
    if kind == "class":
        y = pd.Series(["u", "v"] * 15 + ["w", "u"] * 5, name="p").mask(y.isna())
        bnn = replace(bnn, likelihood=pbnn.Categorical())
        options["sample_weight"] = np.append(rng.integers(1, 3, 36), rng.choice([0, 1, 1.5], 4) + 1)
    else:
        bnn = replace(bnn, transform=draw(st.sampled_from([None, "log", "power"])))
        options["y_std"] = rng.uniform(0, 0.1, ROWS)
        options["censored"] = (np.arange(ROWS) > 20) * rng.integers(-1, 2, ROWS)
    options = {name: one for name, one in options.items() if draw(st.booleans())}
    rows = np.arange(ROWS)
    if kind != "class" and draw(st.booleans()):  # copies, within a table and across two
        rows[[5, 6, 33]] = 0, 4, 4
    cuts = draw(st.lists(st.sampled_from(range(12, ROWS, 4)), min_size=1, max_size=2, unique=True))
    X, y = (part.iloc[rows].reset_index(drop=True) for part in (X, y))
    return bnn, X, y, {name: one[rows] for name, one in options.items()}, sorted(cuts)


@pytest.mark.slow
@settings(max_examples=40)
@given(cases(), st.booleans())
@expects_misfit
def test_updates_equal_a_fresh_fit(tmp_path_factory, case, is_saved):
    def part(rows):
        return {"X": X[rows], "y": y[rows]} | {name: one[rows] for name, one in options.items()}

    (bnn, X, y, options, cuts), path = case, tmp_path_factory.mktemp("growth") / "fit"
    bnn = replace(bnn, prior=pbnn.Prior(weight=1.0, bias=1.0))
    bnn = bnn if bnn.likelihood.target_kind == "class" else bnn.fix({"noise": 1.0})
    posterior = pbnn.fit(bnn, method=pbnn.GPLimit(), **part(slice(cuts[0])))
    for start, stop in zip(cuts, [*cuts[1:], None], strict=True):
        if is_saved:
            posterior.save(path)
            posterior = pbnn.load(path)
        posterior = posterior.update(**part(slice(start, stop)))
    fresh = pbnn.fit(bnn, X, y, pbnn.GPLimit(), **options)
    found, expected = (one._training for one in (posterior, fresh))
    assert found.inputs.names == expected.inputs.names
    assert found.targets.to_dict() == expected.targets.to_dict()
    np.testing.assert_array_equal(found.rows, expected.rows)
    np.testing.assert_allclose(found.features, expected.features, atol=1e-9)
    np.testing.assert_equal(found.qualifiers.arrays(), expected.qualifiers.arrays())
    assert posterior.log_evidence == pytest.approx(fresh.log_evidence)


@pytest.mark.parametrize("likelihood", ["gaussian", "poisson", "bernoulli"])
@pytest.mark.slow
@expects_misfit
def test_the_same_update_twice_is_refused_unless_forced(likelihood):
    X, y = data(likelihood)
    bnn = replace(STRAIGHT, likelihood=getattr(pbnn, likelihood.title())())
    once = pbnn.fit(bnn, X[:30], y[:30], pbnn.GPLimit()).update(X[30:40], y[30:40])
    later = once.update(X[40:41], y[40:41])
    for posterior, rows in [
        (once, np.s_[30:40]),
        (later, np.s_[39:29:-1]),
        (later, np.s_[40:41]),
        (later, np.s_[:41]),
    ]:
        with pytest.raises(pbnn.InputError, match="already holds these rows.*force=True"):
            posterior.update(X[rows], y[rows])
    forced = once.update(X[30:40], y[30:40], force=True).update(X[40:], y[40:])
    assert len(forced.training_data[1]) == 58


def test_of_a_table_that_has_only_grown_the_new_rows_are_added():
    X, y = data()
    with pytest.warns(pbnn.InputWarning, match="40 rows left out as copies"):
        updated = pbnn.fit(STRAIGHT, X[:40], y[:40], pbnn.GPLimit()).update(X, y)
    np.testing.assert_array_equal(updated.training_data[1], y)


@pytest.mark.parametrize("name", ["sample_weight", "y_std", "censored"])
@pytest.mark.parametrize("values", [0, 1], ids=["zeros", "ones"])
def test_a_qualifier_that_the_fit_had_cannot_be_left_out(name, values):
    (X, y), first = data(), 1 if name == "sample_weight" else 0
    posterior = pbnn.fit(STRAIGHT, X[:40], y[:40], pbnn.GPLimit(), **{name: [first, values] * 20})
    with pytest.raises(pbnn.InputError, match=f"The fit had {name}, so the new rows need it too"):
        posterior.update(X[40:], y[40:])


def test_a_new_class_takes_its_place_among_ordered_numbers_alone():
    X, y = data("ordinal")
    numbers = pd.Series(y).map({"low": 1, "mid": 5, "high": 9})
    bnn = replace(STRAIGHT, likelihood=pbnn.Ordinal())
    updated = pbnn.fit(bnn, X, numbers, pbnn.GPLimit()).update([[0, 0]], [3])
    assert updated.predict(X).classes.tolist() == [1, 3, 5, 9]
    bnn = replace(STRAIGHT, likelihood=pbnn.Ordinal(["low", "mid", "high"]))
    with pytest.raises(pbnn.InputError, match="'top' is not among the classes"):
        pbnn.fit(bnn, X, y, pbnn.GPLimit()).update([[0, 0]], ["top"])


def test_units_last_through_an_update(tmp_path):
    def table(rows, unit):
        lines = [f"{a:.3f} {unit},{b:.3f} m" for a, b in zip(X[rows, 0], y[rows], strict=True)]
        (tmp_path / "table").write_text("\n".join(["mass,length", *lines]))
        found = pbnn.read_table(tmp_path / "table")
        return found[["mass"]], found["length"]

    X, y = data()
    pbnn.fit(STRAIGHT, *table(slice(30), "kg"), pbnn.GPLimit()).save(tmp_path / "fit")
    updated = pbnn.load(tmp_path / "fit").update(*table(slice(30, 40), "kg"))
    assert updated._training.targets.units == ("m",)
    for call in (lambda X, _: updated.predict(X), updated.update):
        with pytest.raises(pbnn.InputError, match="'mass' is in 'g', but was in 'kg'"):
            call(*table(slice(40, 48), "g"))
