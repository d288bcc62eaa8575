"""An `MLP` and its gradient in Numba and float32. Import its modules late: Numba loads slowly."""

from pbnn.models._mlp import Perceptron
from pbnn.models._program import CPU, Program


def can_compile(program: Program) -> bool:
    return isinstance(program.network, Perceptron) and program.device == CPU


def suits_compiling(program: Program) -> bool:
    """Whether it also beats torch, whose matrix products suit larger layers."""
    return can_compile(program) and program.network.size <= 50_000
