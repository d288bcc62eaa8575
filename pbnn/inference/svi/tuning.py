"""SVI's tuning constants."""

from pbnn.inference.holdout import Planner

INITIAL_SPREAD = 0.01  # of an autoguide; Pyro's 0.1 would blur its starting point away
START_SHARE = 0.5  # of the steps, for the point estimate that the guide starts at
UPDATE_SHARE = 0.35  # of the steps, for a fit that starts from an earlier one
# Matrices that training a full covariance holds: the factor, its gradient, Adam's two moments, and
# the copies made at each step.
DENSE_COPIES = 8

# KL tempering first cross-validates a plain network, whose error the guide is then held to.
HOLDOUT = Planner(
    min_rows=6,  # two in each fold
    max_folds=3,  # they share one run's steps, so more would each be undertrained
    max_fold_rows=500,  # every check of the guide predicts all these rows
)
MIN_EXPLAINED = 0.1  # below this share of the variance, a constant is a fair answer
MAX_LOST = 0.15  # of what the plain network explains, that the guide may lose
MAX_ADDED = 0.5  # to its squared error

# The weight of the KL term then follows the checks of the guide's error.
MIN_KL_WEIGHT = 0.01  # where it starts: so low that the guide fits the rows first
CHECKS = 100  # in a run
RISING_CHECKS = 20  # that take the weight from its least to one, if all are passed
RISES_UNDONE = 2  # by a failed check, since switched-off units are slow to come back
CHECK_DRAWS = 8  # few are enough, since their Monte Carlo variance is subtracted
