"""Each limit refuses before allocating: these run with 1.5 GB beyond what the imports take."""

import json
import sys

import pytest

from tests.cases import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")

CAPPED = """
import json, resource, sys, numpy as np, pandas as pd, torch, pbnn
from pyro.infer.autoguide import AutoMultivariateNormal
from pbnn import BNN, MLP, fit
from tests.cases import METHODS, data, fitted
torch.set_num_threads(1)
X, y = data()
rows = lambda n, d=2: np.broadcast_to(np.arange(n, dtype=float)[:, None], (n, d))
laplace, gp, dropout = fitted("laplace"), fitted("gp"), fitted("dropout")
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 1_500_000_000,) * 2)
"""

REFUSALS = {
    "pbnn.read_table(sys.argv[1] + '/huge.csv')": "limit of 500 MB. Use a sample",
    "pbnn.read_table(sys.argv[1] + '/wide.csv')": "10,001 columns",
    "fit(BNN(), rows(48, 10_001), y)": "10,001 inputs",
    "fit(BNN(), rows(100_000, 5_000), rows(100_000, 1))": "more than the limit of 250,000,000",
    "fit(BNN(), {'a': [f'k{n % 1001}' for n in range(5000)]}, rows(5000, 1))": "1,001 levels",
    "fit(BNN(likelihood=pbnn.Categorical()), rows(1001), rows(1001, 1))": "1,001 classes",
    "fit(BNN(MLP([50_000, 50_000])), X, y)": "weights, and the limit is 20,000,000",
    "fit(BNN(MLP([200, 200])), X, y, pbnn.Laplace(curvature='full'))": "Use curvature='kron'",
    "fit(BNN(MLP([200, 200])), X, y, pbnn.Laplace(curvature='hessian'))": "Use curvature='kron'",
    "fit(BNN(MLP([20_000])), X, y, pbnn.Laplace())": "Use curvature='diag'",
    "fit(BNN(), X, y, pbnn.Laplace(modes=10**6))": "fewer modes",
    "fit(BNN(), X, y, pbnn.NUTS(draws=10**7))": "Take fewer draws",
    "fit(BNN(), X, y, pbnn.Dropout(draws=10**8))": "Take fewer draws",
    "fit(BNN(), X, y, pbnn.SVI(draws=10**8))": "Take fewer draws",
    "fit(BNN(MLP([200, 200])), X, y, pbnn.SVI(AutoMultivariateNormal))": "AutoLowRank",
    "fit(BNN(), rows(50_000), rows(50_000, 1), pbnn.GPLimit())": "at most 5,000 rows",
    "pbnn.sample_prior(BNN(), X, y, draws=10**8)": "Take fewer draws",
    "gp.sample_functions(rows(50_000))": "at most 9,952 new rows",
    "laplace.sample_functions(X, 10**8)": "Ask for fewer",
    "laplace.predict(X).sample(10**8)": "Ask for fewer",
    "laplace.to_arviz(draws=10**7)": "Thin them",
}


@pytest.mark.slow
def test_every_limit_refuses_under_a_memory_cap(tmp_path):
    with open(tmp_path / "huge.csv", "wb") as sparse:
        sparse.truncate(3 * 10**9)
    (tmp_path / "wide.csv").write_text(
        ",".join(f"c{n}" for n in range(10_001)) + "\n" + "1," * 10_000 + "1\n"
    )
    code = f"""{CAPPED}
messages = {{}}
for call in {list(REFUSALS)!r}:
    try:
        eval(call)
    except pbnn.InputError as error:
        messages[call] = str(error)
print(json.dumps(messages))
"""
    messages = json.loads(run_python(code, tmp_path))
    for call, expected in REFUSALS.items():
        assert expected in messages.get(call, "no refusal"), call


@pytest.mark.slow
def test_memory_is_flat_in_the_rows():
    """Whole, the Jacobian here would take 1.9 GB and the draws' hidden units 1.9 GB."""
    code = f"""{CAPPED}
from pbnn.inference.laplace.curvature import gauss_newton
program = BNN(MLP([100])).to_pyro(rows(600_000), rows(600_000, 1))
weights = program.model.network.initial(torch.Generator())
net = program.model
curvature = gauss_newton(net, program.rows, weights, net.likelihood.parameters.value, "full")
print(bool(curvature.parts[-1][0].isfinite().all()))
print(np.isfinite(dropout.predict(rows(200_000)).std).sum())
"""
    assert run_python(code).split() == ["True", "200000"]
