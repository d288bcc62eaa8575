"""Laplace's tuning constants. A round is one `ModeSearch.improve`, and any update of the scales."""

from pbnn.inference.holdout import Planner

# The curvature
MAX_AUTO_DENSE = 2_500  # weights for which "auto" is "full"; above it, factorising dominates
MAX_AUTO_SLOPES = 12_500  # and weights × outputs, since each output of a row takes a dense solve
MAX_DENSE_OTHERS = 2_000  # a module's weights outside linear layers that "kron" keeps dense
MAX_ROWS_PER_WEIGHT = 0.9  # rows × outputs; below it, the rows' matrix is the cheaper to factorise
MIN_BAND, BANDS = 96, 8  # columns and number of a triangle's bands; narrower ones are slow in BLAS
HESSIAN_CHUNK = 64  # rows of the exact Hessian taken at once, which bounds the memory
# Relative jitter on a diagonal: above the matrix's rounding, and below what the data resolve.
GRAM_JITTER, KERNEL_JITTER = 1e-14, 1e-13

# While searching, a sample of a long table gives the curvature well enough. It has at least:
SAMPLE_ROWS, SAMPLE_ROWS_PER_LEVEL = 2_000, 20
SAMPLE_CELLS, SAMPLE_CELLS_PER_WEIGHT = 8_000, 6  # rows × outputs

# The Levenberg-Marquardt step that opens a round. Damping is in units of the prior's precision.
INITIAL_DAMPING = 10.0  # cautious, since the starting weights are far from any mode
DAMPING_TRIES = 12  # raise it 10⁸ times; a step that still fails is at a kink
ACCEPTED_FALL, GOOD_FALL = 0.25, 0.5  # shares of the fall that the quadratic model predicts
DAMPING_FACTOR, GENTLE_DAMPING_FACTOR = 5, 1.5  # after a good or refused step; after a fair one
ADDED_DAMPING = 0.1  # after a refused step, so that a damping near zero recovers at once
NEGLIGIBLE_FALL = 1e-10  # nats; a step that predicts less is taken, since rounding hides its effect

# The L-BFGS steps that follow it
LBFGS_STEPS = 8  # a round; about as dear as the one curvature that a round computes
SUFFICIENT_DECREASE = 1e-4  # Armijo's condition, at its usual value
BACKTRACKS = 8  # of the line search, before the round ends
MIN_BACKTRACK, MAX_BACKTRACK = 0.1, 0.5  # the usual limits on the factor that shortens a step
MIN_SECANT_CURVATURE = 1e-14  # a step with less would make the BFGS matrix singular
MIN_SLOPE = 1e-12  # along a direction, below which there is only rounding to follow
FAR_FROM_ROUNDING = 10  # float32 serves while a round gains this many times its rounding
MIN_COMPILED_WORK = 50_000  # rows × weights; less is done before Numba has loaded

# The final search for the mode, once the scales no longer move
FINAL_EFFORT = 5  # times as many L-BFGS steps, since the curvature now changes little
FINAL_ROUNDS, MIN_FINAL_ROUNDS = 40, 6
FINAL_WORK = 1_000_000  # rounds × rows, which bounds it on a long table
SHORT_FINAL_ROUNDS = 5  # after early stopping, where each fold runs it too, and in an update
# It ends when a round gains under (rows × weights / TOLERANCE_WORK)² nats: sooner if rounds are
# dear. The ceiling is far below the half nat a weight by which a typical draw misses the mode.
TOLERANCE_WORK, MIN_TOLERANCE, MAX_TOLERANCE_PER_WEIGHT = 2e6, 1e-6, 0.001

# MacKay's updates of the scales
ROUNDS, UPDATE_ROUNDS = 60, 5  # afresh, and after a few new rows
# The prior's scale, and the noise as a share of the targets' spread. The strong prior suits noisy
# data, but shrinks the hidden units of a wiggly function to a line, and they never recover.
STARTS = ((1.0, 0.5), (4.0, 0.25))
OPENING_ROUNDS = 6  # that each start gets before one is chosen
FIRST_SEARCHES = 2  # rounds before the first update, which means nothing far from a mode
MAX_CHANGE = 0.7  # of a log precision in one round, so that the weights can keep up
SETTLED_CHANGE, SETTLED_ROUNDS = 0.01, 5  # changes this small, this many times running
MAX_GAMMA_SHARE = 0.9  # of the rows; where γ uses up more, too few are left to estimate a noise
PARAMETER_STEPS = 10  # of L-BFGS, for an update with no closed form; the next round goes on
STARTING_VARIANCE = 0.25  # of the mean, as a share of the targets', while a noise is first fitted

# The guard's starts
LINEAR_ROUNDS = 20  # for the linear model; enough to bring its noise down a thousandfold
MIN_PASSED_ON = 0.1  # of the strongest direction; reaching a weaker one would saturate the units
# An upper layer's sum of squares from the loose start; the readout's is this for each output.
# At 16, noisy tables overfit.
LOOSE_NORM = 4.0

# A long table cannot be overfitted, so it holds nothing out, and its updates start on a sample.
START_ROWS, START_ROWS_PER_WEIGHT = 10_000, 10  # at least, to bring the scales near their end
LONG_TABLE = 3  # times as long as that sample
SAMPLE_ROUNDS, LONG_ROUNDS = 30, 10  # on the sample, and then on all the rows

# Early stopping, which chooses among the rounds on held-out rows
HOLDOUT = Planner(
    min_rows=50,  # a fifth of fewer cannot show overfitting
    max_folds=5,
    max_fold_rows=2_000,  # more would only slow the scoring
    enough_rows=300,  # to tell an overfitted round from a good one
)
MIN_BALANCED = 0.15  # the share outside the commonest class, below which more rows are needed
MAX_WORK = 1e10  # multiplications in a round of all the folds, past which there are fewer
FACTORED_WORK = 100  # a rough count of them for each weight and row, with "kron" or "diag"
# The plain start is kept if this many rounds bring it within this many standard errors of the best.
PLAIN_OPENING, PLAIN_ERRORS = 4, 1.0
PATIENCE, MIN_GAIN = 5, 0.002  # rounds that may pass without gaining this many nats a row
ROUNDS_PER_EFFORT = 3  # after which the searches lengthen, so that early rounds are gentle
MAX_LOST = 0.005  # nats a row that going on to the mode may cost
# The same rows recalibrate the predictions. Neither factor narrows the uncertainty about the
# function, since held-out rows say nothing of the gaps between the data.
NOISE_FACTORS = (1.0, 1.2, 1.5, 2.0, 3.0)  # on its variance, which training rows understate
TEMPERATURES = (1.0, 0.8, 0.65, 0.5)  # divide the logits, which a strong prior blurs
NEAR_ERRORS = 0.5  # standard errors from the best score, within which the widest is taken

# The variance cap, and the signal-to-noise ratio
SUMMARY_ROWS = 2_000  # at most; enough for the mean and the variance of an output

# About a trained module's weights
KEPT_START = (1.0, 0.5)  # as in STARTS; one is enough, since the weights do not move
SHRINKAGE_ROWS, SHRINKAGE_DRAWS = 2_000, 16  # enough to measure the cost of a draw
QUADRATIC_SHARE = 1e-3  # of a draw's step, so short that its cost is still quadratic
SHRINKAGE_TOLERANCE = 1e-4  # of the factor on the step; far below its Monte Carlo error

# In a user's own SVI loop, the steps between fresh curvatures. Adam moves a scale little in these.
CURVATURE_EVERY = 50

# The verdict, by the length of a Newton step in posterior standard deviations per weight
FAILED_DISTANCE, USABLE_DISTANCE = 1.0, 0.05
