import warnings
from typing import NamedTuple

import pandas as pd
import pytest

from pbnn import InputWarning
from pbnn._cli import main
from tests.cases import data


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = data()
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "grade": data("categorical")[1]})
    table.to_csv("data.csv", index=False)

    def run(*arguments):
        # As in a process of its own, a command prints its warnings, and the tests read them there.
        printed = warnings.catch_warnings(action="default", category=InputWarning)
        with printed, pytest.raises(SystemExit) as stopped:
            main(" ".join(map(str, arguments)).split())
        return Outcome(stopped.value.code or 0, *capsys.readouterr())

    return run
