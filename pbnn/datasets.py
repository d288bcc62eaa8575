"""The generated data of two classic experiments."""

import numpy as np
import pandas as pd

from pbnn import _checks

__all__ = ["robot_arm", "toy"]


def toy(rows: int = 16, *, seed: int = 0) -> tuple[pd.DataFrame, pd.Series]:
    """A few points near a sine's peak: x = 0.25 + 0.07 N(0, 1), y = sin 2πx + 0.1 N(0, 1)."""
    rng = np.random.default_rng(_checks.seed(seed))
    x = 0.25 + 0.07 * rng.standard_normal(_checks.whole("rows", rows))
    y = np.sin(2 * np.pi * x) + 0.1 * rng.standard_normal(rows)
    return pd.DataFrame({"x": x}), pd.Series(y, name="y")


def robot_arm(
    rows: int = 200, *, inputs: int = 6, seed: int = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """MacKay's (1992) arm: its tip (y1, y2) from two joint angles, with noise of 0.05.

    With `inputs=6`, Neal's (1996) four distractions follow the angles: a copy of each with
    noise of 0.02, and two columns of pure noise. `inputs=2` gives the angles alone.
    """
    rng = np.random.default_rng(_checks.seed(seed))
    inputs, rows = _checks.whole("inputs", inputs, 2, 6), _checks.whole("rows", rows)
    first = rng.choice([-1, 1], rows) * rng.uniform(0.453, 1.932, rows)
    second = rng.uniform(0.534, 3.142, rows)
    tip = {
        name: 2 * along(first) + 1.3 * along(first + second) + 0.05 * rng.standard_normal(rows)
        for name, along in (("y1", np.cos), ("y2", np.sin))
    }
    columns = {"angle1": first, "angle2": second}
    columns |= {f"copy{n}": columns[f"angle{n}"] + 0.02 * rng.standard_normal(rows) for n in (1, 2)}
    columns |= {f"noise{n}": rng.standard_normal(rows) for n in (1, 2)}
    return pd.DataFrame(columns).iloc[:, :inputs], pd.DataFrame(tip)
