"""A stack's two files."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import pbnn
from tests.cases import expects_outside, quiet_fit
from tests.results import test_privacy as privacy
from tests.results.stacking.pools import LAPLACE, LINE, pooled, quiet_stack, table, weighted

pytestmark = [
    pytest.mark.slow,
    expects_outside,
    pytest.mark.filterwarnings("ignore::pbnn.ConvergenceWarning"),
]


def assert_predict_alike(one, other, X):
    pd.testing.assert_frame_equal(*(fit.predict(X).to_frame() for fit in (one, other)), rtol=0)


@pytest.mark.parametrize("name", ["mixture", "binomial", "categorical"])
def test_a_loaded_stack_is_the_same_and_goes_on_alike(name, tmp_path):
    pool, (X, y) = pooled(name), table(name, 5, seed=3)
    pool.save(tmp_path / "fit.pbnn")
    loaded = pbnn.load(tmp_path / "fit.pbnn")
    assert repr(loaded) == repr(pool) and loaded.diagnostics() == pool.diagnostics()
    pd.testing.assert_frame_equal(loaded.check(), pool.check())
    assert_predict_alike(loaded, pool, X)
    assert_predict_alike(loaded.extend(4), pool.extend(4), X)
    with warnings.catch_warnings(action="ignore", category=pbnn.InputWarning):
        assert_predict_alike(loaded.update(X, y), pool.update(X, y), X)


@pytest.mark.filterwarnings("ignore::pbnn.InputWarning")
def test_the_rows_are_stored_once_and_only_in_their_own_file(tmp_path):
    X, y = privacy.table()
    X.loc[3, "height"], X.loc[5], y[5] = np.nan, X.loc[4], y[4]
    X["day"] = X["day"].dt.floor("s")  # finer times are rounded, so their features are stored too
    models = [pbnn.BNN(LINE, standardize=one) for one in (True, "robust", True)]
    pool = weighted([quiet_fit(one, X, y, LAPLACE) for one in models], [1, 1, 1])
    alone = privacy.handed_over(pool, tmp_path)
    pool.members[0].save(tmp_path / "one.pbnn")
    sizes = [(tmp_path / name).stat().st_size for name in ("fit.pbnn.rows", "one.pbnn.rows")]
    assert sizes[0] < sizes[1]
    for own, loaded in zip(pool.members, pbnn.load(tmp_path / "fit.pbnn").members, strict=True):
        np.testing.assert_array_equal(own._training.features, loaded._training.features)
    stored = privacy.numbers_in(tmp_path / "fit.pbnn")
    assert not np.isin(y, stored).any() and np.isin(X["income"], stored).sum() <= 3
    assert b"Patient" not in (tmp_path / "fit.pbnn").read_bytes()

    assert_predict_alike(alone, pool, X)
    assert repr(alone) == repr(pool) and alone.gradient(X).mean.equals(pool.gradient(X).mean)
    for ask in (alone.importance, lambda: alone.update(X, y), lambda: pbnn.stack(alone.members)):
        with pytest.raises(pbnn.InputError, match=r"fit\.pbnn\.rows, is missing"):
            ask()
    alone.save(tmp_path / "fit.pbnn")  # which leaves the rows there as they are
    assert len(pbnn.load(tmp_path / "fit.pbnn").training_data[1]) == len(y) - 1


def test_an_update_is_not_lost_to_another(tmp_path):
    pool, path = pooled("two-targets"), tmp_path / "fit.pbnn"
    pool.save(path)
    pool.update(*table("two-targets", 4, seed=1)).save(path)
    with pytest.raises(pbnn.InputError, match="another update"):
        pool.update(*table("two-targets", 4, seed=2)).save(path)


def test_modules_of_images_are_handed_to_the_members_that_had_them(tmp_path, seeded_torch):
    X, y = 3 + torch.randn(30, 2, 2), torch.randn(30)
    modules = [nn.Sequential(nn.Flatten(), nn.Linear(4, 1, bias=one)) for one in (True, False)]
    models = pbnn.BNN(modules[0], standardize=True), pbnn.BNN(modules[1], standardize=False)
    pool = weighted([quiet_fit(one, X, y, LAPLACE) for one in models], [1, 3])
    means = [one.predict(X).mean for one in pool.members]
    np.testing.assert_allclose(pool.predict(X).mean, pool.weights @ means)
    pool.save(path := tmp_path / "fit.pbnn")
    assert_predict_alike(pbnn.load(path, network=modules), pool, X)
    for given, reason in [
        ({}, "member 0: the fit used your own torch module"),
        ({"network": modules[0]}, "member 1: "),
        ({"network": modules[:1]}, "a list of 1, but the stack has 2 members"),
        ({"network": modules, "likelihood": privacy.Cauchy()}, "Leave likelihood out"),
    ]:
        with pytest.raises(pbnn.InputError, match=reason):
            pbnn.load(path, **given)
    with pytest.raises(pbnn.InputError, match="X differs, first in row 0"):
        quiet_stack([pool, quiet_fit(models[0], X.flip(0), y, LAPLACE)])
