"""Several fits of the same rows, pooled with weights from how they predict rows left out."""
