"""Laplace's tuning constants."""

# Curvature
MAX_AUTO_DENSE = 2_500  # weights for which "auto" is "full"; above it, factorising dominates
MAX_DENSE_OTHERS = 2_000  # a module's weights outside linear layers that "kron" keeps dense
MAX_ROWS_PER_WEIGHT = (
    0.9  # counting each output, below which the search factorises the rows' matrix
)

# The search for a mode
LBFGS_STEPS = 8  # a round; about as dear as the one curvature that a round computes
FINAL_EFFORT = 5  # times as many in the last search, where the scales no longer move
FINAL_ROUNDS = 40
FINAL_WORK = 1_000_000  # rounds × rows, which bounds the last search on a long table
INITIAL_DAMPING = 10.0  # in units of the prior's precision
MIN_COMPILED_WORK = 50_000  # rows × weights; less is done before Numba has loaded

# The updates of the scales
ROUNDS, UPDATE_ROUNDS = 60, 5  # afresh, and after a few new rows
# The prior's scale, and the noise as a share of the targets' spread. The strong prior suits noisy
# data, but shrinks the hidden units of a wiggly function to a line, and they never recover.
STARTS = ((1.0, 0.5), (4.0, 0.25))
OPENING_ROUNDS = 6  # that each start gets before one is chosen
LARGEST_CHANGE = 0.7  # of a log precision in one round, so that the weights can keep up
SETTLED_CHANGE, SETTLED_ROUNDS = 0.01, 5  # changes this small, this many times running

FIRST_SEARCHES = 2  # rounds before the first update, which means nothing far from a mode
STARTING_VARIANCE = 0.25  # of the mean, as a share of the targets', while a noise is first fitted
ENOUGH_ROWS = 10_000  # to bring the scales near their end, on a table three times as long

# The guard, which chooses among those rounds on held-out rows
MIN_GUARDED_ROWS = 50  # a fifth of fewer cannot show overfitting
MAX_FOLDS = 5  # each holds out this share of the rows
ENOUGH_HELD_OUT = 300  # over all the folds
MIN_BALANCED = 0.15  # the share outside the commonest class, below which more are needed
MAX_HELD_OUT = 2_000  # in one fold
MAX_WORK = 1e10  # multiplications in a round of all the folds, past which there are fewer
PATIENCE, MIN_GAIN = 7, 0.001  # rounds that may pass without gaining this many nats a row
ROUNDS_PER_EFFORT = 3  # after which its searches lengthen, so that early rounds are gentle
GUARDED_FINAL_ROUNDS = 5  # of the search for the mode, which is tried on the folds too
MAX_LOST = 0.005  # nats a row that going on to the mode may cost
NOISE_FACTORS = (1.0, 1.2, 1.5, 2.0, 3.0)  # on its variance
TEMPERATURES = (1.0, 0.8, 0.65, 0.5)
NEAR_ERRORS = 0.5  # standard errors from the best score, within which the widest is taken

# In a user's own SVI loop, the steps between fresh curvatures. Adam moves a scale little in these.
CURVATURE_EVERY = 50

# The verdict, by the length of a Newton step in posterior standard deviations per weight
FAILED_DISTANCE, USABLE_DISTANCE = 1.0, 0.05
