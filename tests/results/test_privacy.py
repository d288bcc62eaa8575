"""A saved fit without the file of its rows: it predicts, and gives no row away."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import safetensors
import torch
from torch import nn

import pbnn
from tests.cases import BRIEF, ROOT, briefly_fitted, data, quiet_fit

pytestmark = pytest.mark.filterwarnings("ignore::pbnn.InputWarning")
WITHOUT_GP = [name for name in BRIEF if name != "gp"]
SMALL = pbnn.BNN(pbnn.MLP([3], skip=True), standardize="robust")


class Cauchy(pbnn.Likelihood):
    outputs = 1

    def distribution(self, f):
        return dist.Cauchy(10 * f[..., 0], 1.0)


def table(rows=90):
    """Its first row alone has the level "rare", and alone is not zero in `once`."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "income": rng.lognormal(10, 1, rows),
            "height": rng.normal(170, 10, rows),
            "site": ["rare", *rng.choice(["north", "south"], rows - 1)],
            "once": np.eye(rows)[0],
            "day": pd.Timestamp("2024") + pd.to_timedelta(rng.uniform(0, 300, rows), "D"),
            "name": [f"Patient {row}" for row in range(rows)],
        }
    )
    return X, (X["height"] / 20 + rng.normal(size=rows)).rename("dose")


def handed_over(posterior, folder, **code):
    posterior.save(folder / "fit.pbnn")
    (folder / "other").mkdir()
    return pbnn.load(shutil.copy(folder / "fit.pbnn", folder / "other"), **code)


def contents(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()["header"], {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def numbers_in(path):
    header, arrays = contents(path)
    found = [one.astype(float).ravel() for one in arrays.values()]
    json.loads(header, parse_float=lambda text: found.append(np.array([float(text)])))
    return np.sort(np.concatenate(found))


def recovered(values, path):
    numbers = numbers_in(path)
    above = np.searchsorted(numbers, values - 1e-11 * np.abs(values)).clip(max=len(numbers) - 1)
    return values[np.isclose(numbers[above], values, 1e-11, 0)]


@pytest.mark.parametrize("method", WITHOUT_GP)
@pytest.mark.slow
def test_alone_it_predicts_as_with_its_rows(method, tmp_path):
    X, y = table()
    posterior = quiet_fit(SMALL, X, y, BRIEF[method])
    alone = handed_over(posterior, tmp_path)
    rows = X[:5].assign(
        height=[np.nan, 170, 900, 170, 170], site=["north", None, "north", "west", "south"]
    )
    for one in (alone, pbnn.load(tmp_path / "fit.pbnn"), pickle.loads(pickle.dumps(alone))):
        found, expected = one.predict(rows), posterior.predict(rows)
        pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())
        assert found.outside.tolist() == [False, False, True, True, False]
    assert found.score(y[:5]) == expected.score(y[:5]) and repr(alone) == repr(posterior)
    np.testing.assert_allclose(alone.gradient(rows).mean, posterior.gradient(rows).mean)
    np.testing.assert_allclose(alone.sample_functions(rows), posterior.sample_functions(rows))
    assert alone.hyperparameters == posterior.hyperparameters


@pytest.mark.parametrize("likelihood", ["heteroscedastic", "negative-binomial", "ordinal"])
@pytest.mark.slow
def test_likelihoods_keep_what_they_read_off_the_targets(likelihood, tmp_path):
    X, y = data(likelihood)
    y = y.round() if likelihood == "heteroscedastic" else y
    bnn = briefly_fitted("laplace", likelihood).model
    posterior = quiet_fit(bnn, X, y, BRIEF["hmc"])
    found = handed_over(posterior, tmp_path).predict(X).log_prob(y)
    np.testing.assert_array_equal(found, posterior.predict(X).log_prob(y))


@pytest.mark.parametrize("method", ["laplace", "nuts", "dropout"])
@pytest.mark.parametrize("own_code", [False, True])
@pytest.mark.slow
def test_no_value_stands_in_the_file_but_a_median_or_an_end_of_a_range(method, own_code, tmp_path):
    X, y = table()
    weights, errors = np.random.default_rng(1).uniform(0.5, 2, (2, len(y)))
    bnn, given = SMALL, {"sample_weight": weights, "y_std": errors}
    if own_code:
        bnn, given = pbnn.BNN(nn.Linear(7, 1), Cauchy(), standardize="robust"), {}
    chosen = pbnn.SGHMC(draws=8, warmup=4, chains=1) if own_code and method == "nuts" else None
    posterior = quiet_fit(bnn, X, y, chosen or BRIEF[method], **given)
    posterior.save(path := tmp_path / "fit.pbnn")
    rows = posterior.to_pyro().rows
    columns = [X["income"], X["height"], y, weights, errors, *rows.x[:, [0, 1, 6]].T, rows.y[:, 0]]
    for column in map(np.asarray, columns):
        median = np.quantile(column, 0.5, weights=given.get("sample_weight"), method="inverted_cdf")
        stated = {column.min(), column.max(), float(median)}
        assert set(recovered(column, path)) <= stated
    assert len(recovered(np.asarray(y), f"{path}.rows")) == len(y)  # so the search can find them
    assert b"Patient" not in path.read_bytes()


def test_the_row_that_alone_has_a_level_cannot_be_solved_for(tmp_path):
    """From exact covariances, its height would be the mean plus a slope on its indicator."""
    X, y = table(400)
    X = X[["height", "once"]]
    quiet_fit(pbnn.BNN(pbnn.MLP(())), X, y, BRIEF["hmc"]).save(tmp_path / "fit.pbnn")

    def attempt(scatter):
        return X["height"].mean() + X["height"].std(ddof=0) * scatter[0, 1] / rarity

    z = ((X - X.mean()) / X.std(ddof=0)).to_numpy()
    rarity = 1 / X["once"].std(ddof=0)
    assert attempt(z.T @ z) == pytest.approx(X["height"][0])
    whitening = contents(tmp_path / "fit.pbnn")[1]["outline/coverage/whitening"]
    assert attempt(np.linalg.inv(whitening)) != pytest.approx(X["height"][0], abs=0.01)


def test_whatever_needs_the_rows_names_their_file(tmp_path):
    (X, y), alone = data(), handed_over(briefly_fitted("nuts"), tmp_path)
    for call in [
        lambda: alone.training_data,
        lambda: alone.update(X, y),
        lambda: alone.extend(5),
        lambda: pbnn.suggest(alone, X),
        lambda: pbnn.compare({"fit": alone}),
        lambda: pbnn.plot.effect(alone, "x0"),
        alone.importance,
        alone.to_arviz,
        alone.to_pyro,
    ]:
        with pytest.raises(pbnn.InputError, match=r"other.fit\.pbnn\.rows, is missing"):
            call()
    assert len(pbnn.compare({"fit": alone}, X, y)) == 1 and len(alone.relevance()) == 2


def test_a_gp_is_its_rows(tmp_path):
    with pytest.raises(pbnn.InputError, match=r"'gp' fit .*other.fit\.pbnn\.rows, is missing"):
        handed_over(briefly_fitted("gp"), tmp_path)
    assert not [name for name in contents(tmp_path / "fit.pbnn")[1] if name.startswith("belief")]


@pytest.mark.parametrize("state", ["is damaged", "holds the rows of another fit"])
def test_rows_that_are_not_its_own_are_never_used(state, tmp_path):
    briefly_fitted("laplace").save(tmp_path / "fit")
    briefly_fitted("laplace", "poisson").save(tmp_path / "other")
    content = (tmp_path / "other.rows").read_bytes()
    (tmp_path / "fit.rows").write_bytes(content[:-3] if state == "is damaged" else content)
    with pytest.raises(pbnn.InputError, match=state):
        pbnn.load(tmp_path / "fit").importance()
    with pytest.raises(pbnn.InputError, match="only a fit's rows. Load other"):
        pbnn.load(tmp_path / "other.rows")


def test_saved_again_alone_it_still_matches_its_rows(tmp_path):
    handed_over(briefly_fitted("laplace"), tmp_path).save(tmp_path / "fit.pbnn")
    np.testing.assert_allclose(pbnn.load(tmp_path / "fit.pbnn").training_data[1], data()[1])


def test_a_module_of_integers_is_checked_and_runs_without_the_rows(tmp_path, seeded_torch):
    def module(activation):
        return nn.Sequential(frozen, nn.Flatten(), activation, nn.Linear(6, 1))

    frozen, ids = nn.Embedding(30, 2).requires_grad_(False), torch.randint(30, (40, 3))
    posterior = quiet_fit(pbnn.BNN(module(nn.Tanh())), ids, torch.randn(40), pbnn.Laplace())
    alone = handed_over(posterior, tmp_path, network=module(nn.Tanh()))
    np.testing.assert_allclose(alone.predict(ids).std, posterior.predict(ids).std)
    with pytest.raises(pbnn.InputError, match="not the network that was fitted"):
        pbnn.load(tmp_path / "other" / "fit.pbnn", network=module(nn.ReLU()))


@pytest.mark.parametrize("name", ["v1-nuts", "v2-laplace"])
def test_an_old_archive_saved_anew_loses_its_rows_to_the_second_file(name, tmp_path):
    old = pbnn.load(ROOT / "tests" / "archives" / f"{name}.pbnn")
    X, y = old.training_data
    rows = X.dropna()
    np.testing.assert_allclose(handed_over(old, tmp_path).predict(rows).std, old.predict(rows).std)
    assert not len(recovered(y.to_numpy()[y.to_numpy() > 0], tmp_path / "fit.pbnn"))
    pd.testing.assert_frame_equal(pbnn.load(tmp_path / "fit.pbnn").training_data[0], X)
