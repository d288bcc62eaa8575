"""The gradient's arithmetic rate, beside the most that one core can do."""

import numba
import numpy as np
import torch
from timing import microseconds

import pbnn
from pbnn._numba.simd import REGISTER, fma, load_two_registers, store
from pbnn._progress import Monitor
from pbnn.models.compiled import CompiledObjective

ROWS = 9_600
# Inputs, network and likelihood.
SHAPES = {
    "8-50-1": (8, pbnn.MLP([50]), pbnn.Gaussian()),
    "8-16-16-2, heteroscedastic": (8, pbnn.MLP([16, 16]), pbnn.Heteroscedastic()),
    "8-50-50-1": (8, pbnn.MLP([50, 50]), pbnn.Gaussian()),
    "64-50-10, ten classes": (64, pbnn.MLP([50]), pbnn.Categorical()),
    "8-16-16-9, mixture": (8, pbnn.MLP([16, 16], skip=True), pbnn.Mixture()),
    "20-32-16-1": (20, pbnn.MLP([32, 16], skip=True), pbnn.Gaussian()),
    "12-48-24-1": (12, pbnn.MLP([48, 24], skip=True), pbnn.Gaussian()),
    "40-48-24-1": (40, pbnn.MLP([48, 24], skip=True), pbnn.Gaussian()),
    "12-48-24-9, mixture": (12, pbnn.MLP([48, 24], skip=True), pbnn.Mixture()),
    "20-32-16-1, 8 bins": (20, pbnn.MLP([32, 16], skip=True, bins=8), pbnn.Gaussian()),
    "12-48-24-1, 16 bins": (12, pbnn.MLP([48, 24], skip=True, bins=16), pbnn.Gaussian()),
}


@numba.njit
def _multiply_and_add(values: np.ndarray, turns: int) -> int:
    """Twelve independent registers, enough to keep every arithmetic unit busy."""
    a = load_two_registers(values, 0)
    b, c, d, e, f = a + 1.0, a + 2.0, a + 3.0, a + 4.0, a + 5.0
    for _ in range(turns):
        a, b, c = fma(a, 0.999, 0.1), fma(b, 0.999, 0.1), fma(c, 0.999, 0.1)
        d, e, f = fma(d, 0.999, 0.1), fma(e, 0.999, 0.1), fma(f, 0.999, 0.1)
    store(values, 0, a + b + c + d + e + f)
    return 2 * 12 * REGISTER * turns


def peak_rate() -> float:
    """GFLOP/s in float32."""
    values = np.ones(3 * REGISTER, np.float32)
    return 1e-3 / microseconds(lambda: _multiply_and_add(values, 1_000_000), 1.0)


def gradient_rates() -> list[list[str]]:
    """Only the matrix products count as work; tanh and the likelihood are not credited.

    Bins count as the dense products that they replace, so their share can pass 100%.
    """
    rng, table = np.random.default_rng(0), []
    for name, (inputs, network, likelihood) in SHAPES.items():
        X, y = rng.normal(size=(ROWS, inputs)), rng.integers(10, size=ROWS)
        program = pbnn.BNN(network, likelihood).to_pyro(X, y)
        objective = CompiledObjective(program.model, program.rows, Monitor())
        weights = program.model.network.initial(torch.Generator().manual_seed(0))
        backpropagated = [one for one in program.model.network.layers if not one.reads_inputs]
        products = 2 * len(weights) + sum(layer.weight.size for layer in backpropagated)
        a_row = microseconds(lambda f=objective, w=weights: f(w) and ROWS, 1.0)
        rate, peak = 2e-3 * products / a_row, peak_rate()
        table.append(
            [name, f"{1e3 * a_row:.0f} ns", f"{rate:.0f}", f"{peak:.0f}", f"{rate / peak:.0%}"]
        )
    return table
