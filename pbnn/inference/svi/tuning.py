"""SVI's tuning constants."""

INITIAL_SPREAD = 0.01  # of an autoguide; Pyro's 0.1 would blur its starting point away

# KL tempering, which users know as the guard. A plain network is first cross-validated.
FOLDS = 3
MAX_HELD_OUT = 1_500  # over all the folds
MIN_EXPLAINED = 0.1  # below this share of the variance, a constant is a fair answer
MAX_LOST = 0.15  # of what the plain network explains, that the guide may lose
MAX_ADDED = 0.5  # to its squared error

MIN_KL_WEIGHT = 0.01
CHECKS = 100  # of the guide's error in a run
RISING_CHECKS = 20  # that take the weight from its least to one, if all are passed
CHECK_DRAWS = 8
UPDATE_SHARE = 0.35  # of the steps, for a fit that starts from an earlier one
