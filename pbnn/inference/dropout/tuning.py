"""Dropout's tuning constants. The prior's candidate scales are in `weight_decay`."""

from pbnn.inference.holdout import Planner

# Rates to choose among. Clean data want almost none, and noisy data over a tenth.
RATES = (0.002, 0.01, 0.04, 0.12)
USUAL_RATE = 0.05  # where there are too few rows to choose on

# The choice is made on held-out rows.
HOLDOUT = Planner(
    min_rows=30,  # a fifth of fewer would choose by chance
    max_folds=5,
    max_fold_rows=2_000,  # more would only slow the scoring
    enough_rows=600,  # to tell neighbouring candidates apart
)
TRIAL_DRAWS = 300  # masks that a candidate predicts those rows with
# A learnt noise is tuned there too, over these powers of two on its precision: a coarse grid that
# reaches 64 times wider and 8 times narrower, and then a fine one. Each is (start, stop, step).
OCTAVE_GRIDS = ((-12.0, 7.0, 2.0), (-1.25, 1.3, 0.25))

# Pyro's ELBO has one mask for a whole batch, not one a row, so it averages over several.
PYRO_PARTICLES = 16

WORK_PER_CALL = 300_000_000  # rows × weights of compiled steps between looks at the stop flag
