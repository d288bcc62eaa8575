import gc
import os

import matplotlib
import pyro
import pytest
import torch
from hypothesis import settings
from matplotlib import pyplot

from tests import shared_fits

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"


# The imports leave millions of lasting objects, which every collection would search.
gc.set_threshold(50_000, 100)


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(50_000, 10)


@pytest.fixture(autouse=True, scope="session")
def _share_fits(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    shared_fits.folder = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(autouse=True)
def _empty_parameter_store():
    with pyro.get_param_store().scope():
        yield


@pytest.fixture
def short_sghmc(monkeypatch):
    """Trajectories of 10 steps. In torch the usual ones are slow, and tiny models need no more."""
    monkeypatch.setattr("pbnn.inference.mcmc.tuning.SGHMC_LENGTH", 10)


@pytest.fixture
def seeded_torch():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield
