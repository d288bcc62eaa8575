"""The samplers' tuning constants."""

# Chains start under a wiggly prior and little noise. They soon smooth what is too wiggly, but
# may never stop taking a wiggle for noise.
STARTING_SCALES = (4.0, 1.0)  # of the first layer, and of the others
STARTING_NOISE = 0.25  # as a share of the targets' spread
HELD_ITERATIONS = 10  # for which those stay, or the prior would shrink the unfitted weights away

# A trajectory of fixed length can come back to where it began; a varying step breaks the cycle.
STEP_JITTER = (0.6, 1.2)

# Warm-up on a long table starts on a sample, where steps are cheaper and go further.
FEWEST_ROWS = 400
LEAST_VARIANCE = 0.1  # of each column's that it must show, or its weights would wander unchecked
GROWING_SHARE = 0.75  # of warm-up, after which every row is in

# Where no noise precision gives the likelihood's curvature, warm-up follows it for this share of
# its length, which leaves the rest for the step size to settle.
TRACKING_SHARE, TRACKING_MEMORY = 0.7, 0.8

# draws="auto". Where each draw is dear, more of them hardly improve the pooled prediction.
AUTO_WORK = 1e8  # draws × rows × weights
FEWEST_AUTO_DRAWS, MOST_AUTO_DRAWS = 100, 500
