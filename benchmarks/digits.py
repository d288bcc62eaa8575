"""A trained convolutional network made Bayesian afterwards, by pbnn and by laplace-torch."""

import gc
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.datasets import load_digits
from timing import isolated
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import pbnn

TRAINING_ROWS, SEEDS, BINS = 1000, 5, 10


class Trained(NamedTuple):
    network: nn.Sequential
    X: Tensor
    y: Tensor
    X_test: Tensor
    y_test: Tensor


def train(seed: int) -> Trained:
    torch.manual_seed(seed)
    digits = load_digits()
    order = torch.randperm(len(digits.target))
    X, y = torch.tensor(digits.images[:, None] / 16).float(), torch.tensor(digits.target)
    seen, unseen = order[:TRAINING_ROWS], order[TRAINING_ROWS:]
    convolutions = [nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.MaxPool2d(2)]
    network = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(32, 10))
    optimiser = torch.optim.Adam(network.parameters(), lr=0.01, weight_decay=1e-4)
    for _ in range(60):
        for rows in seen[torch.randperm(len(seen))].split(100):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(X[rows]), y[rows]).backward()
            optimiser.step()
    return Trained(network, X[seen], y[seen], X[unseen], y[unseen])


def plain(trained: Trained, _: str) -> Callable[[], np.ndarray]:
    return lambda: trained.network(trained.X_test).softmax(1).detach().numpy()


def ours(trained: Trained, weights: str) -> Callable[[], np.ndarray]:
    trained.network[:-1].requires_grad_(weights == "all")

    def probs() -> np.ndarray:
        model = pbnn.BNN(trained.network, pbnn.Categorical())
        posterior = pbnn.fit(model, trained.X, trained.y, pbnn.Laplace(refit=False))
        return posterior.predict(trained.X_test).probs

    return probs


def theirs(trained: Trained, weights: str) -> Callable[[], np.ndarray]:
    """Its defaults, a probit predictive and one precision by the evidence, with full curvature."""
    from laplace import Laplace
    from laplace.curvature import GGNInterface

    def probs() -> np.ndarray:
        posterior = Laplace(
            trained.network, "classification", weights, "full", backend=GGNInterface
        )
        posterior.fit(DataLoader(TensorDataset(trained.X, trained.y), 100))
        posterior.optimize_prior_precision(pred_type="glm", method="marglik")
        return torch.cat([posterior(rows) for rows in trained.X_test.split(100)]).numpy()

    return probs


def measure(library: Callable[..., Any], trained: Trained, weights: str) -> list[float]:
    """The test log-likelihood, the calibration error of the top label, and the seconds."""
    work, truth = library(trained, weights), trained.y_test.numpy()
    torch.func.grad(torch.sum)(torch.ones(1))  # torch.func imports much at its first use
    gc.collect()  # or a sweep of all that is imported falls, by chance, in one library's time
    began = time.process_time()
    probs = work()
    seconds, confidence = time.process_time() - began, probs.max(1)
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    error = np.abs(np.bincount(bins, confidence - (probs.argmax(1) == truth))).sum() / len(truth)
    return [np.log(probs[range(len(truth)), truth]).mean(), error, seconds]


def rows() -> Iterator[list[str]]:
    networks = [isolated(train, seed) for seed in range(SEEDS)]
    libraries = {"pbnn": ours, "laplace-torch": theirs}
    cases = [(weights, *one) for weights in ("last_layer", "all") for one in libraries.items()]
    for weights, name, library in [("none", "The plain network", plain), *cases]:
        found = np.mean([isolated(measure, library, one, weights) for one in networks], axis=0)
        cells = [f"{found[0]:.3f}", f"{found[1]:.3f}", f"{found[2]:.1f} s"]
        yield [weights.replace("_", " "), name, *cells]
