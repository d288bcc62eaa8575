"""A few weighted points that average some functions as a whole distribution does."""

import numpy as np

_RANK_TOLERANCE = 1e-6  # above the rounding of the compiled networks


def balancing_weights(values: np.ndarray, means: np.ndarray) -> np.ndarray:
    """For values of (points, functions): weights that add up to one, and give those means.

    They are those of a regression estimator. The functions' principal axes are matched in turn,
    for as long as the weights stay worth half as many equal ones.
    """
    centre, count = values.mean(0), len(values)
    directions, sizes, axes = np.linalg.svd(values - centre, full_matrices=False)
    rank = (sizes > _RANK_TOLERANCE * max(sizes[0], 1.0)).sum()
    steps = axes[:rank] @ (means - centre) / sizes[:rank]
    steps *= np.square(steps).cumsum() <= 1 / count
    return np.asarray(1 / count + directions[:, :rank] @ steps)


def herded(values: np.ndarray, means: np.ndarray, count: int) -> np.ndarray:
    """So many points, each of which brings their average nearest to the means (Welling 2009)."""
    offsets, chosen = values - means, list[int]()
    costs = np.square(offsets).sum(1)
    for _ in range(min(count, len(values))):
        chosen.append(best := int(costs.argmin()))
        costs += 2 * offsets @ offsets[best]
        costs[best] = np.inf
    return np.array(chosen)
