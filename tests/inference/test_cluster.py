import os
import signal
import threading
import time

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import pbnn
from pbnn._results.lazy import _Sent
from tests.cases import briefly_fitted, data, model, quiet_fit

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(processes=True, **options) as cluster, Client(cluster) as connected:
        yield connected


def on_cluster(client, work):
    def executed():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    before = executed()
    with joblib.parallel_config(backend="dask"):
        result = work()
    assert executed() >= before + 2
    return result


@pytest.mark.parametrize("engine", ["compiled", "pyro"])
def test_chains_equal_the_local_ones(client, engine):
    def sample():
        method = pbnn.NUTS(draws=10, warmup=10, max_depth=3, engine=engine)
        return quiet_fit(model(), *data(), method)._approximation.weights

    np.testing.assert_array_equal(on_cluster(client, sample), sample())


def test_the_stopping_rule_chooses_as_it_does_locally(client):
    def sample():
        method = pbnn.HMC(steps=10, chains=2, tolerance=0.01, max_draws=100)
        return quiet_fit(model(), *data(), method)._approximation.weights

    np.testing.assert_array_equal(on_cluster(client, sample), sample())


def test_modes_and_folds_equal_the_local_ones(client):
    X, y = data()

    def modes():
        return pbnn.fit(model(), X, y, pbnn.Laplace(modes=2)).predict(X).to_frame()

    def folds():
        return pbnn.cross_validate(model(), X, y, pbnn.HMC(draws=60, warmup=60, steps=30), folds=2)

    for work in (modes, folds):
        pd.testing.assert_frame_equal(on_cluster(client, work), work(), rtol=1e-4)


def test_fit_survives_the_loss_of_a_worker(client):
    def sample():
        method = pbnn.HMC(draws=200, warmup=100, steps=150)
        return quiet_fit(model(), *data(rows=1000), method)._approximation.weights

    stopped, finished = [], threading.Event()

    def stop_a_busy_worker():
        while not stopped and not finished.is_set():
            time.sleep(0.05)
            states = client.run(
                lambda dask_worker: (os.getpid(), dask_worker.state.executing_count)
            )
            stopped.extend([pid for pid, executing in states.values() if executing][:1])
        for pid in stopped:
            os.kill(pid, signal.SIGKILL)

    saboteur = threading.Thread(target=stop_a_busy_worker)
    saboteur.start()
    try:
        with joblib.parallel_config(backend="dask"):
            draws = sample()
    finally:
        finished.set()
        saboteur.join()
    assert stopped
    np.testing.assert_array_equal(draws, sample())


def test_the_members_of_auto_fit_equal_the_local_ones(client):
    def predictions():
        return pbnn.auto_fit(*data(), effort=0.2).predict(data()[0]).mean

    np.testing.assert_allclose(on_cluster(client, predictions), predictions(), rtol=1e-9)


@pytest.mark.filterwarnings("ignore::pbnn.InputWarning", "ignore::pbnn.ConvergenceWarning")
def test_partitions_give_the_local_result_also_if_a_worker_is_lost(client, tmp_path, monkeypatch):
    def dying_once(rows):
        """The worker that meets this row goes, with the partitions that it has finished."""
        if 100 in rows.index and not (mark := tmp_path / "lost").exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return rows

    fit, pickled = pbnn.stack([briefly_fitted("laplace"), briefly_fitted("hmc")]), []
    X = pd.DataFrame(data(rows=160, seed=1)[0]).add_prefix("x")
    X.iloc[::7, 0] = np.nan
    expected, rows = fit.predict(X).to_frame(), dd.from_pandas(X, npartitions=16)
    reduce = _Sent.__reduce__
    monkeypatch.setattr(_Sent, "__reduce__", lambda self: pickled.append(self) or reduce(self))
    client.wait_for_workers(2)
    with pytest.warns(pbnn.InputWarning, match="'x0' has missing values"):
        pd.testing.assert_frame_equal(fit.predict(rows).to_frame().compute(), expected)
    assert 0 < len(pickled) < 4  # Dask may take its measure first, but not for each partition
    found = fit.predict(rows.map_partitions(dying_once, meta=rows._meta)).to_frame().compute()
    assert (tmp_path / "lost").exists()
    pd.testing.assert_frame_equal(found, expected)
    with pytest.raises(pbnn.InputError, match="'gp' fit predicts from its training rows"):
        briefly_fitted("gp").predict(rows)
