"""When a check fails. It must be both beyond chance and large enough to matter."""

# That a check of a true model is beyond chance. Several targets share it. With eight checks, under
# one fit in fifty is, before their sizes are considered.
CHANCE = 0.002

# Large enough to matter:
CALIBRATION = 0.1  # as when the 50% intervals hold 30% or 70% of the targets
TOTAL = 0.1  # of the targets' mean size, or of their standard deviation if that is less
PILE = 0.05  # between the observed and the predicted share of zeros, or of rows at a bound
OUT_OF_BOUNDS = 0.015  # predicted where no target can be; a tenth of the 90% intervals reach there
FAR, FAR_EXCESS = 0.01, 0.02  # so 3% of the targets may lie outside their 99% intervals
ERROR_RATIO = 1.1  # of root mean squares, over a baseline's
# Differences below this share of the targets' mean absolute deviation are ignored, or a fit of
# data with no noise would be judged by its rounding errors.
RESOLUTION = 0.05

# The work, which does not grow with the table:
MAX_ROWS = 2_000  # at which chance is well below the sizes that matter
MIN_ROWS = 200  # however costly the network
REPLICATES = 400  # two lie in each far tail
BLURS = 8  # of each target, whose places among the replicates are averaged
MAX_VALUES = 4_000_000  # replicates × rows × outputs
MAX_WORK = 1e9  # replicates × rows × the network's weights or units, whichever are more
MAX_LINEAR_INPUTS = 500  # past this, the linear model would cost more than all the rest
