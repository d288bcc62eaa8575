"""Users' tables: reading files, and encoding columns as numbers and back."""

from pbnn._tables._inputs import InputEncoder
from pbnn._tables._reader import read_table
from pbnn._tables._targets import TargetEncoder

__all__ = ["InputEncoder", "TargetEncoder", "read_table"]
