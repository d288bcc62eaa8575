import pytest
import torch

from pbnn.inference.holdout import Planner, all_held_out
from pbnn.models.rows import Rows

PLANNER = Planner(min_rows=50, max_folds=5, max_fold_rows=2_000, enough_rows=300)


@pytest.mark.parametrize(
    ("planner", "rows", "options", "folds", "size"),
    [
        (PLANNER, 53, {}, 5, 10),
        (PLANNER, 700, {}, 3, 140),
        (PLANNER, 700, {"row_worth": 0.6}, 4, 140),
        (PLANNER, 700, {"affordable": 2}, 2, 140),
        (PLANNER, 700, {"affordable": 0}, 1, 140),
        (PLANNER, 20_000, {}, 1, 2_000),
        (Planner(min_rows=6, max_folds=3, max_fold_rows=500), 20_000, {}, 3, 500),
    ],
)
def test_each_fold_trains_on_all_other_rows_and_none_is_held_out_twice(
    planner, rows, options, folds, size
):
    plan = planner.plan(Rows.at(torch.zeros(rows, 1)), torch.Generator(), **options)
    assert [len(fold.held_out) for fold in plan] == [size] * folds
    assert len(all_held_out(plan).unique()) == folds * size
    for fold in plan:
        assert torch.cat(fold).sort().values.equal(torch.arange(rows))


def test_a_short_table_is_not_split():
    assert PLANNER.can_split(50) and not PLANNER.can_split(49)
