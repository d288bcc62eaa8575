"""Keeping single rows out of the summaries that a saved fit holds."""

import hashlib

import numpy as np

_MAX_LEVERAGE = 0.8
_BLENDS, _ROWS_PER_BLEND = 8, 32


def private_generator(values: np.ndarray) -> np.random.Generator:
    """It repeats for whoever has the values, and cannot be guessed by anyone else."""
    digest = hashlib.sha256(np.ascontiguousarray(values).data).digest()
    return np.random.default_rng(int.from_bytes(digest))


def blurred(x: np.ndarray) -> np.ndarray:
    """With each column's own spread as noise on the rows that stand alone in some direction.

    The covariances of a level that one row has are that row's values.
    """
    spread = x.std(0)
    z = (x - x.mean(0)) / np.where(spread > 0, spread, 1.0)
    axes, sizes, _ = np.linalg.svd(z, full_matrices=False)
    leverages = np.square(axes) @ (sizes**2 / (sizes**2 + 1))
    is_alone = leverages[:, None] > _MAX_LEVERAGE
    return x + is_alone * spread * private_generator(x).standard_normal(x.shape)


def blends(features: np.ndarray) -> np.ndarray:
    """A few weighted averages of rows: inputs that a module can run on, which are nobody's."""
    some = features[:: 1 + len(features) // _ROWS_PER_BLEND]
    shares = private_generator(some).dirichlet(np.ones(len(some)), _BLENDS)
    found = np.tensordot(shares, some, 1)
    return np.where((some % 1 == 0).all(0), found.round(), found)  # it may look these up
