"""Laplace's tuning constants."""

# Curvature
MOST_AUTO_DENSE = 2_500  # weights for which "auto" is "full"; above it, factorising dominates
MOST_DENSE_OTHERS = 2_000  # a module's weights outside linear layers that "kron" keeps dense

# The search for a mode
LBFGS_STEPS = 8  # a round; about as dear as the one curvature that a round computes
FINAL_EFFORT = 5  # times as many in the last search, where the scales no longer move
FINAL_ROUNDS = 40
FINAL_WORK = 1_000_000  # rounds × rows, which bounds the last search on a long table
INITIAL_DAMPING = 10.0  # in units of the prior's precision
LEAST_COMPILED_WORK = 50_000  # rows × weights; less is done before Numba has loaded

# The updates of the scales
ROUNDS = 60
# The prior's scale, and the noise as a share of the targets' spread. The strong prior suits noisy
# data, but shrinks the hidden units of a wiggly function to a line, and they never recover.
STARTS = ((1.0, 0.5), (4.0, 0.25))
OPENING_ROUNDS = 6  # that each start gets before one is chosen
LARGEST_CHANGE = 0.7  # of a log precision in one round, so that the weights can keep up
SETTLED_CHANGE, SETTLED_ROUNDS = 0.01, 5  # changes this small, this many times running

# Early stopping of those updates, which users know as the guard
FEWEST_GUARDED_ROWS = 50  # a fifth of fewer cannot show overfitting
MOST_HELD_OUT = 2_000
WORSE_ERRORS, WORSE_NATS = 0.5, 0.01  # standard errors, plus nats a row, that count as worse
PATIENCE = 8  # rounds for which the held-out rows must stay worse

# In a user's own SVI loop, the steps between fresh curvatures. Adam moves a scale little in these.
CURVATURE_EVERY = 50

# The verdict, by the length of a Newton step in posterior standard deviations per weight
FAILED_DISTANCE, USABLE_DISTANCE = 1.0, 0.05
