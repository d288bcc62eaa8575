"""The GP limit's tuning constants."""

EVALUATIONS = 100  # of the evidence and its gradient, each a factorisation

# Scales of the first layer, and of the others. From a smooth kernel alone, the search takes a
# wiggly function for noise and stays there.
STARTS = ((1.0, 1.0), (3.0, 4.0), (10.0, 2.0))
STARTING_NOISE = 0.3  # as a share of the targets' spread

# Bounds on the scales, relative to one and to that noise, within which the kernel factorises.
PRIOR_RANGE, NOISE_RANGE = (1e-4, 3e2), (1e-3, 1e1)
UPDATE_TOLERANCE = 1e-4  # the relative gain at which a search from an earlier maximum ends
