"""Sizes past which pbnn refuses before allocating. docs/limits.md lists them."""

FILE_BYTES = 500_000_000  # of a file that is read whole
FEATURES = 10_000  # network inputs, after categories are expanded
LEVELS = 1_000  # of one categorical column, or classes of a target
GROUPS = 1_000_000  # levels of one random effect
CELLS = 250_000_000  # rows × features: 2 GB in float64
WEIGHTS = 20_000_000
DENSE_WEIGHTS = 10_000  # a dense curvature matrix: 0.8 GB
STORED_VALUES = 250_000_000  # any one array of draws
GP_ROWS = 5_000
GP_CELLS = 100_000_000  # rows² × outputs
GP_JOINT_ROWS = 10_000  # training rows + new rows in one joint draw

# Work is cut into chunks of about this many float64 values, which keeps memory flat in the rows.
CHUNK_VALUES = 4_000_000
CACHED_VALUES = 60_000  # a block this size stays in the processor's cache

# To be predicted, a file past any of these is read in batches. Cells take 20 times their bytes.
WHOLE_BYTES, WHOLE_LINES, WHOLE_CELLS = 16_000_000, 500_000, 2_000_000
BATCH_BYTES, BATCH_ROWS = 4_000_000, 20_000


def chunks(rows: int, values_per_row: int, budget: int = CHUNK_VALUES) -> list[slice]:
    size = max(1, budget // max(1, values_per_row))
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]
