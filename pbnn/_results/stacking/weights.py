"""The weights of a stack, from its members' predictions of rows left out.

They maximise the pool's log score (Yao et al. 2018), plus the log score that a Gaussian would get
from the pool's mean, plus the log of a Dirichlet prior that draws them towards equal shares.
"""

import numpy as np
from scipy import optimize, special

# The mean's worth beside the density's. A member with wild means can have a fine density.
MEAN_SCORE = 1.0
# Added to the mean's squared error, in the targets' variance, or one of no account would decide.
ERROR_FLOOR = 0.01
DISCOUNT = 0.7  # of a row's doubt, which comes off its density: approximations flatter overfitting
PRIOR = 1.0  # the rows' worth of belief that each member is of use
PRIOR_PER_DOUBT = 0.5  # more of it, shared among the members, for each nat of the pool's doubt
MIN_WEIGHT = 0.01  # a member with less gets none, and so costs nothing to predict from
_MAX_GAP = 50.0  # nats below a row's best, past which all members are as good as impossible there


def stacking_weights(
    log_density: np.ndarray, error: np.ndarray, doubt: np.ndarray, row_weight: np.ndarray
) -> np.ndarray:
    """The first three hold each member's `LeftOutScores` along a first axis."""
    shares = row_weight / row_weight.sum()
    rows = 1 / (shares @ shares)  # as many equal ones as would be as precise
    scores = np.nan_to_num(log_density - DISCOUNT * doubt, neginf=-1e300)
    density = np.exp((scores - scores.max(0)).clip(min=-_MAX_GAP))
    residuals = (error * np.sqrt(shares)[:, None]).reshape(len(error), -1)

    def best(kept: np.ndarray, prior: float) -> np.ndarray:
        weights = np.zeros(len(kept))
        weights[kept] = _maximum(density[kept], residuals[kept], shares, prior / rows)
        return weights

    everyone = np.ones(len(density), bool)
    doubts = rows * best(everyone, PRIOR) @ doubt @ shares
    prior = PRIOR + PRIOR_PER_DOUBT * doubts / len(density)
    weights = best(everyone, prior)
    return best(weights >= min(MIN_WEIGHT, weights.max()), prior)


def _maximum(
    density: np.ndarray, residuals: np.ndarray, shares: np.ndarray, prior: float
) -> np.ndarray:
    def loss_and_slope(logits: np.ndarray) -> tuple[float, np.ndarray]:
        log_weights = special.log_softmax(logits)
        weights = np.exp(log_weights)
        pooled, residual = weights @ density, weights @ residuals
        square = residual @ residual + ERROR_FLOOR
        score = shares @ np.log(pooled) - MEAN_SCORE * np.log(square) / 2
        slope = density @ (shares / pooled) - MEAN_SCORE * residuals @ residual / square
        pull = weights * slope + prior
        return -score - prior * log_weights.sum(), weights * pull.sum() - pull

    # From here no member's errors swamp the others'.
    start = -np.log(np.square(residuals).sum(1) + ERROR_FLOOR) / 2
    found = optimize.minimize(loss_and_slope, start, jac=True, method="L-BFGS-B", tol=1e-12)
    return np.asarray(special.softmax(found.x))
