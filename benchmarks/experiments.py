"""The experiment loop on Branin and Hartmann-6, and what `update` saves beside a fresh fit."""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import joblib
import pandas as pd
import torch
from botorch.acquisition import qLogNoisyExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from botorch.test_functions import Branin, Hartmann
from gpytorch.mlls import ExactMarginalLogLikelihood
from timing import print_table
from torch import Tensor
from uci_sets import DATA_HELP, load_split

import pbnn
from pbnn.botorch import BNNModel

RESULTS, SEEDS, BATCH, CANDIDATES = Path(__file__).with_suffix(".csv"), 5, 5, 2_000
# Each function, its noise, the random rows to begin with, and the batches after those.
PROBLEMS = {
    "Branin": (Branin(negate=True), 0.5, 10, 8),
    "Hartmann-6": (Hartmann(6, negate=True), 0.05, 20, 16),
}

Chooser = Callable[[Tensor, Tensor], Tensor]  # from all the rows so far, in the unit cube


def by_acquisition(model: object, X: Tensor) -> Tensor:
    bounds = torch.tensor([[0.0], [1.0]]).to(X).expand(2, X.shape[1])
    function = qLogNoisyExpectedImprovement(model, X)
    return optimize_acqf(function, bounds, BATCH, 4, 256, {"maxiter": 50}, sequential=True)[0]


def at_random(X: Tensor, y: Tensor) -> Tensor:
    return torch.rand(BATCH, X.shape[1]).to(X)


def by_gp(X: Tensor, y: Tensor) -> Tensor:
    model = SingleTaskGP(X, y[:, None])
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return by_acquisition(model, X)


class ByNetwork:
    def __init__(
        self, method: pbnn.Method, is_continuous: bool = False, noise: float | None = None
    ) -> None:
        self.method, self.is_continuous, self.posterior = method, is_continuous, None
        self.model = pbnn.BNN(likelihood=pbnn.Gaussian(0.01)) if noise else pbnn.BNN()
        self.options = {"y_std": noise, "progress": False}

    def __call__(self, X: Tensor, y: Tensor) -> Tensor:
        if self.posterior is None:
            self.posterior = pbnn.fit(self.model, X, y, self.method, **self.options)
        else:
            self.posterior = self.posterior.update(X[-BATCH:], y[-BATCH:], **self.options)
        if self.is_continuous:
            return by_acquisition(BNNModel(self.posterior), X)
        candidates = torch.rand(CANDIDATES, X.shape[1]).to(X)
        return candidates[pbnn.suggest(self.posterior, candidates, n=BATCH).index.tolist()]


CHOOSERS: dict[str, Callable[[float], Chooser]] = {
    "Random search": lambda _: at_random,
    "BoTorch's GP": lambda _: by_gp,
    "`suggest`, NUTS": lambda _: ByNetwork(pbnn.NUTS()),
    "`BNNModel`, NUTS": lambda _: ByNetwork(pbnn.NUTS(), is_continuous=True),
    "`suggest`, GP limit": lambda _: ByNetwork(pbnn.GPLimit()),
    "`suggest`, NUTS, told the noise": lambda noise: ByNetwork(pbnn.NUTS(), noise=noise),
}


def loop(problem: str, chooser: str, seed: int) -> dict[str, object]:
    """The regret is that of the best row measured, without its noise."""
    function, noise, first, batches = PROBLEMS[problem]
    choose = CHOOSERS[chooser](noise)
    torch.manual_seed(seed)
    low, high = function.bounds

    def truth(X: Tensor) -> Tensor:
        return function(low + X * (high - low), noise=False)

    X = torch.rand(first, function.dim, dtype=torch.float64)
    y, began = truth(X) + noise * torch.randn(first), time.process_time()
    for _ in range(batches):
        new = choose(X, y).detach()
        X, y = torch.cat([X, new]), torch.cat([y, truth(new) + noise * torch.randn(BATCH)])
    seconds, regret = (
        (time.process_time() - began) / batches,
        function.optimal_value - truth(X).max(),
    )
    return {"problem": problem, "chooser": chooser, "seed": seed} | {
        "regret": f"{regret:.4g}",
        "seconds": f"{seconds:.3g}",
    }


def loop_rows(path: Path) -> Iterator[list[str]]:
    keys = ["problem", "chooser", "seed"]
    done = set(pd.read_csv(path)[keys].itertuples(index=False, name=None)) if path.exists() else ()
    for job in ((p, c, s) for s in range(SEEDS) for p in PROBLEMS for c in CHOOSERS):
        if job not in done:
            pd.DataFrame([loop(*job)]).to_csv(path, mode="a", header=not path.exists(), index=False)
    for chooser, own in pd.read_csv(path).groupby("chooser", sort=False):
        cells = [
            (
                f"{one['regret'].mean():.2f} ± {one['regret'].sem():.2f}",
                f"{one['seconds'].mean():.1f} s",
            )
            for _, one in own.groupby("problem")
        ]
        yield [str(chooser), *(cell for pair in cells for cell in pair)]


def update_rows(data: Path) -> Iterator[list[str]]:
    X, y, X_test, y_test = load_split(data, "kin8nm")
    for method in (
        pbnn.NUTS(),
        pbnn.HMC(),
        pbnn.SGHMC(),
        pbnn.Laplace(),
        pbnn.GPLimit(),
        pbnn.Dropout(),
        pbnn.SVI(),
    ):
        first, cells = pbnn.fit(pbnn.BNN(), X[:1_000], y[:1_000], method), []
        for work in (
            lambda method=method: pbnn.fit(pbnn.BNN(), X[:1_020], y[:1_020], method),
            lambda first=first: first.update(X[1_000:1_020], y[1_000:1_020]),
        ):
            began = time.process_time()
            posterior, seconds = work(), time.process_time() - began
            cells.append((posterior.predict(X_test).score(y_test)["log_likelihood"], seconds))
        shown = [f"{score:.2f} in {seconds:.1f} s" for score, seconds in cells]
        yield [f"`{method!r}`", *shown, f"{cells[1][1] / cells[0][1]:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help=f"{DATA_HELP}; it adds the table of updates")
    parser.add_argument("--results", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with joblib.parallel_config(n_jobs=1), warnings.catch_warnings(action="ignore"):
        if arguments.data:
            print_table(["Method", "Fresh", "Update", "Share"], update_rows(arguments.data))
        header = [part for name in PROBLEMS for part in (name, "A batch")]
        print_table(["", *header], loop_rows(arguments.results))


if __name__ == "__main__":
    main()
