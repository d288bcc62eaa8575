"""The GP limit's tuning constants."""

# Scales of the first layer, and of the others. From a smooth kernel alone, the search takes a
# wiggly function for noise and stays there.
STARTS = ((1.0, 1.0), (3.0, 4.0), (10.0, 2.0))
STARTING_NOISE = 0.3  # as a share of the targets' spread

# Bounds on the scales within which the kernel factorises: the prior's relative to one, and the
# likelihood's relative to their start.
PRIOR_RANGE, PARAMETER_RANGE = (1e-4, 3e2), (1e-3, 1e1)

# L-BFGS-B on the log precisions
EVALUATIONS = 100  # of the evidence and its gradient, each a factorisation
HISTORY = 30  # steps remembered; more than the usual 10, since memory is cheap beside evaluations
TOLERANCE = 1e-6  # the relative gain at which it ends
UPDATE_TOLERANCE = 1e-4  # the same from an earlier maximum, where little is left to gain
GRADIENT_TOLERANCE = 1e-3  # nats for each unit of a log precision, at which it ends too
SETTLED_GRADIENT = 0.1  # a norm so small that a search which was cut short counts as settled
SINGULAR_COST = 1e3  # a row, where the kernel does not factorise: finite, and worse than any fit

# Newton's method for the mode of the latent function. It converges in a few steps, so the first two
# only stop a search that has gone wrong.
NEWTON_STEPS, STEP_HALVINGS = 100, 30
NEWTON_TOLERANCE = 1e-9  # nats; tight, since the evidence's gradient assumes an exact mode
