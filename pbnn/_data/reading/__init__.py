"""From a file to a data frame."""
