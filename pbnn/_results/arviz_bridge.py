"""The only file that talks to ArviZ, whose 0.23 and 1.x releases differ."""

import tempfile
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

Groups = Mapping[str, Mapping[str, tuple[tuple[str, ...], np.ndarray]]]


class Mixing(NamedTuple):
    rhat: np.ndarray
    bulk_ess: np.ndarray
    tail_ess: np.ndarray


class LeaveOneOut(NamedTuple):
    log_prob: np.ndarray
    pareto_k: np.ndarray


def load() -> tuple[Any, bool]:
    """ArviZ, and whether it is the old one."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # 0.23 announces 1.0
        try:
            import arviz
        except OSError:  # 0.23 notes that announcement in the user's cache folder, unguarded
            with (
                tempfile.TemporaryDirectory() as folder,
                mock.patch("platformdirs.user_cache_dir", return_value=folder),
            ):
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
    """Of each quantity in (chains, draws, quantities). One chain is compared half with half."""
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
