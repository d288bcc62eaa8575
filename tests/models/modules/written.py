"""What the tests of users' modules share."""

import numpy as np
from torch import nn

import pbnn
from tests.cases import BRIEF

SHORT = {
    "laplace": pbnn.Laplace(guard=False),
    "nuts": pbnn.NUTS(draws=6, warmup=6, chains=2, max_depth=2),
    "sghmc": pbnn.SGHMC(draws=4, warmup=2, chains=2, batch_size=20),
    "dropout": pbnn.Dropout(rate=0.1, steps=20, draws=10),
    "svi": BRIEF["svi"],
}


class Written(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.run, self.parts = forward, nn.ModuleDict(parts)

    def forward(self, x):
        return self.run(self.parts, x)


def sequences(rows=24):
    X = np.random.default_rng(0).normal(size=(rows, 3, 2))
    return X, X[:, -1, 0] + 0.1 * X[:, 0, 1]
