"""Writers that are killed, and writers that meet."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest

import pbnn
from tests.cases import data

X, y = data()
STRAIGHT = pbnn.BNN(pbnn.MLP(()))


@pytest.fixture(scope="module")
def first():
    return pbnn.fit(STRAIGHT, X[:40], y[:40], pbnn.GPLimit())


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def killed_at(step, save):
    """In a child process, at that call of the operating system. Whether it got so far."""
    if (child := os.fork()) == 0:
        calls = count()

        def fatal(call):
            return lambda *arguments: os._exit(9) if next(calls) == step else call(*arguments)

        try:
            os.fsync, os.replace = fatal(os.fsync), fatal(os.replace)
            save()
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0


@pytest.mark.parametrize("allowed", [0o600, 0o640, 0o644], ids=oct)
@pytest.mark.slow
def test_a_kill_leaves_a_pair_that_matches_and_nothing_more_readable(first, tmp_path, allowed):
    path, updated, seen = tmp_path / "fit.pbnn", first.update(X[40:], y[40:]), []
    for step in count():
        first.save(path, force=True)
        path.chmod(allowed)
        assert sorted(os.listdir(tmp_path)) == ["fit.pbnn", "fit.pbnn.rows"]
        if not killed_at(step, lambda: updated.save(path)):
            break
        seen.append(len((found := pbnn.load(path)).training_data[1]))
        expected = (first if seen[-1] == 40 else updated).predict(X[:3]).mean
        np.testing.assert_allclose(found.predict(X[:3]).mean, expected)
        for left in (one for one in tmp_path.iterdir() if one.stat().st_size):
            has_rows = y[:1].tobytes() in left.read_bytes()
            assert not mode(left) & ~(0o600 if has_rows else allowed)
    assert seen == [40] * 5 + [48]
    assert (mode(path), mode(tmp_path / "fit.pbnn.rows")) == (allowed, 0o600)


def test_of_two_updates_of_one_file_the_second_is_refused(first, tmp_path):
    first.save(path := tmp_path / "fit.pbnn")
    one, other = (pbnn.load(path).update(X[rows], y[rows]) for rows in np.s_[40:44, 44:])
    one.save(path)
    for stale in (other, first):
        with pytest.raises(pbnn.InputError, match="another update of this fit.*force=True"):
            stale.save(path)
    first.update(X[40:44], y[40:44], seed=1).save(path)  # the same rows, so nothing is lost
    pbnn.load(path).update(X[44:], y[44:]).save(path)
    assert len(pbnn.load(path).training_data[1]) == 48
    pbnn.fit(STRAIGHT, X[:40], y[:40], pbnn.GPLimit()).save(path)  # a new start
    assert len(pbnn.load(path).training_data[1]) == 40


def test_of_many_at_once_exactly_one_is_saved(first, tmp_path):
    def is_saved(posterior):
        try:
            posterior.save(path)
        except pbnn.InputError:
            return False
        return True

    first.save(path := tmp_path / "fit.pbnn")
    updates = [first.update(X[[row]], y[[row]]) for row in range(40, 46)]
    with ThreadPoolExecutor(6) as pool:
        (saved,) = np.flatnonzero(list(pool.map(is_saved, updates)))
    assert pbnn.load(path).training_data[1].iloc[-1] == y[40 + saved]


def test_a_file_in_the_place_of_the_rows_is_left_alone(first, tmp_path):
    (mine := tmp_path / "fit.rows").write_text("a,b\n1,2\n")
    with pytest.raises(pbnn.InputError, match=r"fit\.rows, which holds something else"):
        first.save(tmp_path / "fit")
    assert os.listdir(tmp_path) == ["fit.rows"] and mine.read_text() == "a,b\n1,2\n"


def test_the_rows_stay_beside_the_file_that_a_link_points_to(first, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    first.save(tmp_path / "link")
    assert sorted(os.listdir(tmp_path)) == ["link", "real", "real.rows"]
    assert len(pbnn.load(tmp_path / "link").training_data[1]) == 40
