"""Dropout's tuning constants. The prior's candidate scales are in `weight_decay`."""

# Rates to choose among. Clean data want almost none, and noisy data over a tenth.
RATES = (0.002, 0.01, 0.04, 0.12)
USUAL_RATE = 0.05  # where there are too few rows to choose on

# The choice is made on held-out rows.
MIN_ROWS = 30  # to hold some out from
MAX_FOLDS = 5  # each holds out this share of the rows
ENOUGH_HELD_OUT = 600  # over all the folds, to tell neighbouring candidates apart
MAX_HELD_OUT = 2_000  # in one fold
TRIAL_DRAWS = 300  # masks that a candidate predicts those rows with

# Pyro's ELBO has one mask for a whole batch, not one a row, so it averages over several.
PYRO_PARTICLES = 16

WORK_PER_CALL = 300_000_000  # rows × weights of compiled steps between looks at the stop flag
