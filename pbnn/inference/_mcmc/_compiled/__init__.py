"""The compiled engine: the whole transition of an `MLP` in Numba."""

from pbnn.inference._mcmc._compiled._chain import prepare, run_chain

__all__ = ["prepare", "run_chain"]
