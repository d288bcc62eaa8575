"""The samplers' tuning constants."""

# The scales of the first layer that chains start from. Most are wiggly, since a chain soon smooths
# what is too wiggly but may never stop taking a wiggle for noise. The last is smooth, with an
# output scale this far out in its hyperprior, where a second mode often lies.
STARTING_SCALES, STARTING_TAIL = (4.0, 6.0, 3.0, 0.3), 0.025
# Chains take them in turn. On a small problem the prior's far modes weigh more.
STARTS: tuple[int, ...] = (0, 1, 2, 3)
CHEAP_STARTS: tuple[int, ...] = (0, 3, 1, 3, 2, 3, 0, 3)
MAX_LAG, JUDGED_ROWS = 0.15, 5_000  # in nats a row, beyond which the smooth start is given up
STARTING_NOISE = 0.25  # as a share of the targets' spread
HELD_ITERATIONS = 10  # for which those stay, or the prior would shrink the unfitted weights away

STARTING_STEP, STEP_GAIN = 0.5, 3.0
# A trajectory of fixed length can come back to where it began; a varying step breaks the cycle.
STEP_JITTER = (0.6, 1.2)
MASS_MEMORY = 0.8  # of the running mean by which warm-up follows the likelihood's curvature

# Warm-up on a long table starts on a sample, where steps are cheaper and go further.
MIN_ROWS = 400
MIN_VARIANCE = 0.1  # of each column's that it must show, or its weights would wander unchecked

# Trajectories start this long, and are halved once for each of these jumps that the draws make.
NUTS_LENGTH, HMC_LENGTH = 255, 150
JUMPS_TO_HALVE = (0.45, 0.65)
MIN_JUDGED = 8  # draws a chain, from which anything is inferred

CHAINS, WARMUP = 4, 150  # beside a number of draws
RETUNING = 40  # iterations before a chain goes on, if its step size and mass were not stored
UPDATE_SHARE, MIN_RETUNING = 0.35, 10  # of its iterations that a chain repeats for new rows

# draws="auto". An error of 0.05 sd costs about 0.1% in CRPS. Away from the data it may be larger.
TOLERANCE, AWAY_FACTOR = 0.05, 2.5
MIN_WARMUP, MIN_DRAWS, MAX_CHAINS = 100, 50, 32
# Where they cost at most this share of the budget, it takes enough draws to show more than a mean.
AMPLE_DRAWS, AMPLE_SHARE = 2_000, 0.2
# Warm-up leaves room for the draws, and for the chains that would bring the error down to this.
WARMUP_SHARE, ERROR_TO_PLAN_FOR = 0.65, 0.165
ITERATIONS_TO_PLAN_FOR = 180  # but for no more chains than can each have this many
WARMUP_PER_DOUBLING = 25  # of the rows, besides the least
MIN_RISE = 0.005  # in nats a row, between the halves of a stretch of warm-up, that prolongs it
# An error of this many tolerances is worth the whole budget; a smaller one, as its square.
EXCESS_WORTH_THE_BUDGET = 3.5

# The budget, in gradients over every row. One costs (rows + overhead) × (weights + overhead).
BUDGET, MIN_EXTRA, EXTRA_WORK, OVERHEAD = 150_000, 100_000, 2.4e11, 300
OVERDRAFT = 2.2  # times the budget, for the chains without which the verdict would be "failed"
CHEAP_BUDGET = 1_500_000  # which affords twice the chains, and trajectories four times as long
UNCOMPILED_BUDGET = 70_000
PASSES_AN_ITERATION = 2.0  # over every row, besides the trajectory's

# SGHMC
BATCH_SIZE, MAX_BATCHES = 1_000, 200
SGHMC_LENGTH, SGHMC_EPOCHS = 100, 2  # a trajectory takes at least these steps, and these passes
SGHMC_WORK = 2e12  # its budget on a long table, as `EXTRA_WORK`
SGHMC_ACCEPT = 0.8
# The energy error that it overlooks, as a share of the weights' number: the batches' noise warms
# every weight a little, and an exact test of the total would force tiny steps on large networks.
ENERGY_ERROR_PER_WEIGHT, BATCHES_FOR_FULL_HEAT = 0.02, 30
