"""Small tables to try pbnn on: a real one, and the generated data of two classic experiments."""

from importlib.resources import files

import numpy as np
import pandas as pd

from pbnn import _checks

__all__ = ["diamonds", "robot_arm", "toy"]


def diamonds() -> tuple[pd.DataFrame, pd.Series]:
    """The prices of 800 diamonds in US dollars, with their weights, depths and three grades.

    They are a random sample of `diamonds` in the R package ggplot2, by Hadley Wickham and others,
    which is under the MIT licence. The grades are text.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.diamonds()
        >>> X.assign(price=y).head(2)
           carat    cut color clarity  depth  price
        0   1.10  Ideal     H     SI2   62.0   4733
        1   1.29  Ideal     H     SI1   62.6   6424
    """
    with files("pbnn").joinpath("diamonds.csv").open("rb") as file:
        table = pd.read_csv(file)
    return table.drop(columns="price"), table["price"]


def toy(rows: int = 16, *, seed: int = 0) -> tuple[pd.DataFrame, pd.Series]:
    """A few points near a sine's peak: x = 0.25 + 0.07 N(0, 1), y = sin 2πx + 0.1 N(0, 1).

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy(40)
        >>> X.shape, y.shape
        ((40, 1), (40,))
    """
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

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.robot_arm(inputs=2)
        >>> list(X), list(y)
        (['angle1', 'angle2'], ['y1', 'y2'])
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
