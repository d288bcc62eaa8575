"""The samplers' tuning constants."""

# Starts

# The scales of the first layer that chains start from. Most give wiggly functions, since a chain
# soon smooths what is too wiggly but may never stop taking a wiggle for noise. The last is smooth,
# with an output scale this far out in its hyperprior's tail, where a second mode often lies.
STARTING_SCALES, STARTING_TAIL = (4.0, 6.0, 3.0, 0.3), 0.025
# The bins' scale at each. On minibatches it is always the smooth one: a long table needs no help to
# show a threshold, and a short run there may never stop taking noise for wiggles.
STARTING_BINS = (2.0, 2.0, 0.3, 0.3)
# The spread of random effects. From a wide one, some groups would take a mixture's components for
# each other, and stay so.
STARTING_EFFECTS = 0.1
SMOOTH_START = len(STARTING_SCALES) - 1
# The order in which chains take them. On a small problem the prior's far modes weigh more.
STARTS: tuple[int, ...] = (0, 1, 2, 3)
CHEAP_STARTS: tuple[int, ...] = (0, 3, 1, 3, 2, 3, 0, 3)
# The smooth start is given up if it fits worse by this many nats a row, on at most this many rows.
MAX_LAG, JUDGED_ROWS = 0.15, 5_000
STARTING_NOISE = 0.25  # as a share of the targets' spread
# The scales stay fixed for this long, or the prior would shrink the unfitted weights away.
HELD_ITERATIONS = 10
# A noise that can take any shape would collapse onto the rows that happen to be fitted first, and
# explain the others away. So its warm-up starts with these errors in turn, as shares of the spread.
BLURS = (0.25, 0.12, 0.06, 0.03)

# Step size and mass

STARTING_STEP = 0.5  # the mass estimates the curvature, so a step near one is stable
PYRO_STARTING_STEP = 0.01  # Pyro's mass starts as the identity
# The log step moves by gain / √(iteration + delay) × the error in acceptance; the delay damps the
# first moves.
STEP_GAIN, STEP_DELAY = 3.0, 4
# A trajectory of fixed length can come back to where it began; a varying step breaks the cycle.
STEP_JITTER = (0.6, 1.2)
MASS_MEMORY = 0.8  # of the running mean by which warm-up follows the likelihood's curvature
TRACKED_BLOCKS = 16  # of rows, enough to show that curvature's typical size
# A level's rows may tell more than others, as large counts do. That takes a pass over all the rows,
# so it is measured only this often. The floor is for an effect that moves to where they tell more.
LEVELS_EVERY, MIN_LEVEL_INFORMATION = 8, 0.25
MIN_INFORMATION = 1e-8  # the running mean is geometric, so one zero would stay for ever

# Warm-up

# On a long table it starts on a sample, where steps are cheaper and go further.
MIN_ROWS = 400
# The sample must show this share of each column's variance, or its weights would wander unchecked.
MIN_VARIANCE = 0.1
WARMUP_PER_DOUBLING = 25  # more iterations for each doubling of the sample
# Warm-up is planned in windows. Its initial phase takes more of them if it runs on a sample of the
# rows, since it is then the cheap part.
WINDOWS, INITIAL_WINDOWS, INITIAL_WINDOWS_ON_SAMPLE = 8, 3, 6

# Trajectories start this long. They are halved once for each of these thresholds that the jump
# between successive predictions passes.
NUTS_LENGTH, HMC_LENGTH = 255, 150
JUMPS_TO_HALVE = (0.45, 0.65)
MIN_JUDGED = 8  # draws a chain; fewer say nothing about the chains

CHAINS, WARMUP = 4, 150  # the defaults, if `draws` is a number

# Going on

RETUNING = 40  # iterations before a chain goes on, if its step size and mass were not stored
UPDATE_SHARE = 0.35  # of its iterations that a chain repeats for new rows
ITERATIONS_PER_RETUNING, MIN_RETUNING = 6, 10  # one in six of those is warm-up, and at least ten

# draws="auto"

# An error of 0.05 sd costs about 0.1% in CRPS. Away from the data it may be larger by this factor.
TOLERANCE, AWAY_FACTOR = 0.05, 2.5
MIN_WARMUP, MIN_DRAWS, MAX_CHAINS = 100, 50, 32
# Where they cost at most this share of the budget, it takes enough draws to show more than a mean.
AMPLE_DRAWS, AMPLE_SHARE = 2_000, 0.2
MAX_AMPLE_FACTOR = 2.0  # on those draws, for a smaller tolerance
# Warm-up may take this share of the budget, counting the chains that would be needed to bring the
# error down to the second number, but no more chains than can each have the third's iterations.
WARMUP_SHARE, ERROR_TO_PLAN_FOR, ITERATIONS_TO_PLAN_FOR = 0.65, 0.165, 180
# Warm-up goes on if the log joint rises by this many nats a row between the halves of a window.
MIN_RISE = 0.005
DRIFT_ERRORS = 2  # the standard errors beyond which a rise or a drift is taken to be real
# Allowed work = budget × min(1, error / (3.5 tolerance))²
TOLERANCES_FOR_FULL_BUDGET = 3.5
# A round adds between these shares of the draws so far: each check takes time, and an estimate of
# the error is too rough to ask for more. One that the budget cuts to under a fifth is not run.
MIN_GROWTH, MAX_GROWTH, MAX_DRAWS_PER_NEW_DRAW = 0.25, 1.0, 5
STORAGE_MARGIN = 4  # it stops this many times short of the limit on stored draws, to leave room

# The budget, in gradients over every row

# One gradient's work is (rows + overhead) × (weights + overhead), and the budget is
# BUDGET + max(MIN_EXTRA, EXTRA_WORK / that work), so that small problems get more.
BUDGET, MIN_EXTRA, EXTRA_WORK, OVERHEAD = 150_000, 100_000, 2.4e11, 300
MAX_OVERSPEND = 2.2  # times the budget, for the chains without which the verdict would be "failed"
# From this budget on, a problem is cheap: it gets more chains and longer trajectories.
CHEAP_BUDGET, CHEAP_CHAINS, CHEAP_LENGTH_FACTOR = 1_500_000, 8, 4
UNCOMPILED_BUDGET = 70_000
PASSES_PER_ITERATION = 2.0  # over every row, besides the trajectory's

# SGHMC

BATCH_SIZE, MAX_BATCHES = 1_000, 200
SGHMC_LENGTH, SGHMC_EPOCHS = 100, 2  # a trajectory takes at least these steps, and these passes
SGHMC_WORK = 2e12  # its budget on a long table, as `EXTRA_WORK`
SGHMC_ACCEPT = 0.8
# The energy error that it overlooks. The batches' noise adds a little energy to every weight, so
# an exact test of the total would force tiny steps on large networks. Fewer batches have less
# noise, and get their share of this.
ENERGY_ERROR_PER_WEIGHT, BATCHES_FOR_FULL_ALLOWANCE = 0.02, 30
# A level is in few batches, each of which kicks its effect as if for all the others too. So that
# the kicks cannot resonate, more mass keeps a level of one row to this much of a swing a pass.
LEVEL_RADIANS_PER_PASS = 0.5

# The torch engine

DIVERGENT_ERROR = 1000.0  # as in Pyro, and in the compiled kernels, which are slow to import
COHERENCE = 0.25  # the share of a tensor's weights that are assumed to pull in one direction
CURVATURE_PROBES = 4  # gradients with random signs, whose mean square estimates the curvature
# The slice sampler's interval, in the log precision. It never steps out, so it starts wide, and it
# stops shrinking where rounding would keep it from ever ending.
SLICE_WIDTH, MIN_SLICE_WIDTH = 4.0, 1e-12
