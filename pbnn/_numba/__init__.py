"""Every compiled kernel. Arrays go in and arrays come out, and nothing else of pbnn's is imported.

Numba loads slowly, so other packages import these modules only when they need them.
"""
