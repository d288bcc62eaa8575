"""Users' tables: reading files, and encoding columns as numbers and back."""

from pbnn._data.inputs import InputEncoder
from pbnn._data.reading.table import read_table
from pbnn._data.targets import TargetEncoder

__all__ = ["InputEncoder", "TargetEncoder", "read_table"]
