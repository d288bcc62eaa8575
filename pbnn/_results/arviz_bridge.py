"""The only file that talks to ArviZ, whose 0.23 and 1.x releases differ."""

import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

Groups = Mapping[str, Mapping[str, tuple[tuple[str, ...], np.ndarray]]]


class Mixing(NamedTuple):
    """The rank-normalised R-hat and the effective sample sizes of each quantity."""

    rhat: np.ndarray
    bulk_ess: np.ndarray
    tail_ess: np.ndarray


class LeaveOneOut(NamedTuple):
    """Each row's log density if it were left out, and the Pareto k of that estimate."""

    log_prob: np.ndarray
    pareto_k: np.ndarray


@contextmanager
def _temporary_cache_folder() -> Iterator[None]:
    before = os.environ.get("XDG_CACHE_HOME")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        try:
            yield
        finally:
            if before is None:
                del os.environ["XDG_CACHE_HOME"]
            else:
                os.environ["XDG_CACHE_HOME"] = before


def load() -> tuple[Any, bool]:
    """ArviZ, and whether it is the old one."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # 0.23 announces 1.0
        try:
            import arviz
        except OSError:  # 0.23 writes to the user's cache folder on import, and fails if it cannot
            with _temporary_cache_folder():
                import arviz
    return arviz, arviz.__version__.startswith("0.")


def container(groups: Groups, coords: Mapping[str, Any], attrs: Mapping[str, str]) -> Any:
    """The installed ArviZ's own container, from variables given as (dimensions, values)."""
    import xarray

    arviz, is_old = load()
    datasets = {}
    for group, variables in groups.items():
        dataset = xarray.Dataset(variables, attrs=attrs)
        datasets[group] = dataset.assign_coords(
            {name: coords.get(name, np.arange(size)) for name, size in dataset.sizes.items()}
        )
    return arviz.InferenceData(**datasets) if is_old else xarray.DataTree.from_dict(datasets)


def _statistic(name: str, draws: np.ndarray, **options: Any) -> np.ndarray:
    """For each quantity in (chains, draws, quantities). One chain is compared half with half."""
    import xarray

    if len(draws) == 1:
        draws = draws[0, : draws.shape[1] // 2 * 2].reshape(2, -1, draws.shape[2])
    dataset = xarray.Dataset({"value": (("chain", "draw", "quantity"), draws)})
    with warnings.catch_warnings(action="ignore"):  # a stuck chain divides by zero
        return getattr(load()[0], name)(dataset, **options)["value"].to_numpy()


def mixing(draws: np.ndarray) -> Mixing:
    bulk = _statistic("ess", draws, method="bulk")
    tail = _statistic("ess", draws, method="tail", prob=(0.05, 0.95))
    return Mixing(_statistic("rhat", draws), bulk, tail)


def leave_one_out(log_likelihood: np.ndarray, relative_ess: float) -> LeaveOneOut:
    """PSIS-LOO of each row in (chains, draws, rows)."""
    arviz, _ = load()
    groups: Groups = {
        "posterior": {"total": (("chain", "draw"), log_likelihood.sum(-1))},
        "log_likelihood": {"y": (("chain", "draw", "row"), log_likelihood)},
    }
    with warnings.catch_warnings(action="ignore"):  # the caller reports bad k in its table
        found = arviz.loo(container(groups, {}, {}), pointwise=True, reff=relative_ess)
    pointwise = found.elpd_i if hasattr(found, "elpd_i") else found.loo_i
    return LeaveOneOut(np.asarray(pointwise), np.asarray(found.pareto_k))
