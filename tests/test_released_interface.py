"""Every call that a release's manual shows still works."""

import json

import pytest

from tests.cases import ROOT
from tests.interface import interface, parameters


def accepts(present, released):
    def positional(call):
        return [name.rstrip("=") for name in call if not name.startswith("*")]

    is_optional = {name.strip("*="): name.endswith("=") for name in present}
    was_optional = {name.strip("*="): name.endswith("=") for name in released}
    return (
        positional(present)[: len(positional(released))] == positional(released)
        and was_optional.keys() <= is_optional.keys()
        and all(is_optional[name] or was_optional.get(name) is False for name in is_optional)
    )


def test_every_released_name_argument_and_flag_is_kept():
    present, released = interface(), json.loads((ROOT / "tests" / "released.json").read_text())
    assert [name for name in released if name not in present] == []
    assert [name for name in released if not accepts(present[name], released[name])] == []


@pytest.mark.parametrize(
    ("present", "is_kept"),
    [
        (["a", "b=", "c=", "*d="], True),
        (["b=", "a", "*c="], False),
        (["a", "*b=", "*c="], False),
        (["a", "b", "*c="], False),
        (["a", "b="], False),
        (["a", "b=", "*c=", "*d"], False),
    ],
)
def test_what_counts_as_a_break(present, is_kept):
    assert accepts(present, ["a", "b=", "*c="]) == is_kept


def test_further_keywords_are_optional():
    assert accepts(parameters(lambda f, **parameters: None), ["f"])
