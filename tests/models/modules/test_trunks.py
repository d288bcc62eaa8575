"""Frozen trunks."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import pbnn
from tests.cases import bound
from tests.models.modules.written import SHORT, Written, sequences

pytestmark = pytest.mark.usefixtures("seeded_torch")


class Counted(nn.GRU):
    rows = 0

    def forward(self, x):
        Counted.rows += len(x)
        return super().forward(x)


HEADS = {
    "last": lambda p, x: p.last(p.gru(x)[0][:, -1]).squeeze(-1),
    "state": lambda p, x: p.last(functional.relu(p.middle(p.gru(x)[1][0]))),
    "two": lambda p, x: p.last(h := p.gru(x)[1][0]) * p.middle(h.square()).sum(1, True),
}


def with_trunk(forward):
    trunk = Counted(2, 4, batch_first=True).requires_grad_(False)
    return Written(forward, gru=trunk, middle=nn.Linear(4, 4), last=nn.Linear(4, 1))


@pytest.mark.parametrize(("head", "method"), [*(("state", m) for m in SHORT), ("last", "laplace")])
@pytest.mark.slow
def test_a_frozen_trunk_runs_once(head, method):
    (X, y), Counted.rows = sequences(200), 0
    with warnings.catch_warnings(action="ignore"):
        posterior = pbnn.fit(pbnn.BNN(with_trunk(HEADS[head])), X, y, SHORT[method])
        posterior = posterior.extend(2) if method == "nuts" else posterior
    assert posterior.predict(X).std.shape == (200,)
    # Once each for the module's checks and the prediction; and for each run, with its verdict.
    assert Counted.rows < (8 if method == "nuts" else 6) * 200


def rarely(x):
    """Zero at every training row."""
    return (x[:, 0, :1] > 5).to(x.dtype)


BYPASSES = {
    "of an input": lambda p, x: p.last(p.gru(x)[1][0]) + rarely(x),
    "of a feature": lambda p, x: p.last(h := p.gru(x)[1][0]) + h[:, :1] * rarely(x),
}


@pytest.mark.parametrize("head", HEADS | BYPASSES)
def test_a_head_is_used_only_where_it_gives_the_modules_outputs(head):
    module = with_trunk((HEADS | BYPASSES)[head])
    net, rows = bound(pbnn.BNN(module), *sequences())
    weights, x = torch.randn(net.network.size, dtype=torch.float64), 10 * rows.x
    free = [one for one in module.double().parameters() if one.requires_grad]
    nn.utils.vector_to_parameters(weights, free)
    np.testing.assert_allclose(net.network(weights, x), module(x).detach().reshape(-1, 1))
    assert (net.network.head is net.network) == (head == "of a feature")
