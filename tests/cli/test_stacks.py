"""Every command that reads a fit takes a stack."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pbnn
from pbnn._results.result import Interrupted
from tests.cases import data, quiet_fit
from tests.results.stacking.pools import HMC, LINE, SMALL, weighted

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::pbnn.ConvergenceWarning")]


@pytest.fixture
def saved(run):
    table = pd.read_csv("data.csv")
    X, y = table[["a", "b"]], table["y"]
    fits = [quiet_fit(pbnn.BNN(LINE), X, y, pbnn.GPLimit()), quiet_fit(pbnn.BNN(SMALL), X, y, HMC)]
    (pool := weighted(fits, [3, 1])).save("fit.pbnn")
    new = data(rows=4, seed=1)
    pd.DataFrame(new[0], columns=["a", "b"]).assign(y=new[1]).to_csv("new.csv", index=False)
    return pool


def test_commands_use_a_stack(run, saved):
    table = pd.read_csv("data.csv")
    predicted = pd.read_csv(io.StringIO(run("predict fit.pbnn data.csv").out))
    pd.testing.assert_frame_equal(predicted, saved.predict(table).to_frame())
    assert str(saved.diagnostics()) in run("diagnose fit.pbnn").out
    assert len(pd.read_csv(io.StringIO(run("suggest fit.pbnn new.csv -n 2").out))) == 2
    assert run("report fit.pbnn --test new.csv -o page.html").code == 0
    page = Path("page.html").read_text(encoding="utf-8")
    assert "<h1>Stack of y</h1>" in page and "weight 0.75" in page and "<h2>Traces" in page


def test_commands_extend_and_update_a_stack(run, saved):
    assert "Stack of 2 fits" in run("extend fit.pbnn --draws 5").out
    assert pbnn.load("fit.pbnn").members[1].mean_draws(np.zeros((1, 2))).shape == (2, 25, 1)
    assert "52 rows" in run("update fit.pbnn new.csv").out
    assert len(pbnn.load("fit.pbnn").training_data[1]) == 52


def test_an_interrupted_update_is_saved_beside_the_stack(run, saved, monkeypatch):
    update = pbnn.Posterior._updated

    def interrupted(self, *arguments):
        found = update(self, *arguments)
        if self._has_chains:
            raise Interrupted(found)
        return found

    monkeypatch.setattr(pbnn.Posterior, "_updated", interrupted)
    assert run("update fit.pbnn new.csv").code == 130
    sizes = {
        (len((pool := pbnn.load(path)).members), len(pool.training_data[1]))
        for path in Path().glob("*.pbnn")
    }
    assert sizes == {(2, 48), (1, 52)}
