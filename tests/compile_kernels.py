"""`python -m tests.compile_kernels` fills Numba's cache, so that no two workers do the same."""

import gc

import torch

import pbnn
from pbnn._progress import Monitor
from pbnn.models.compiled import CompiledObjective, compiled_outputs
from tests.cases import BRIEF, bound, data, model, quiet_fit

if __name__ == "__main__":
    gc.freeze()  # as in conftest.py
    gc.set_threshold(50_000, 100)
    for method in (BRIEF["nuts"], pbnn.Dropout(steps=2)):
        quiet_fit(model(), *data(), method)
    net, rows = bound(model(), *data())
    CompiledObjective(net, rows, Monitor())
    compiled_outputs(net, torch.zeros(1, net.network.size, dtype=torch.float64), rows.x)
