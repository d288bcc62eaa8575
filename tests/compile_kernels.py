"""`python -m tests.compile_kernels` fills Numba's cache, or each test worker would compile alone."""

import torch

import pbnn
from pbnn.models.compiled import compiled_outputs
from tests.cases import BRIEF, bound, data, model, quiet_fit

if __name__ == "__main__":
    for method in (BRIEF["nuts"], pbnn.Laplace(engine="compiled"), pbnn.Dropout(steps=2)):
        quiet_fit(model(), *data(rows=8), method)
    net, rows = bound(model(), *data())
    compiled_outputs(net, torch.zeros(1, net.network.size, dtype=torch.float64), rows.x)
