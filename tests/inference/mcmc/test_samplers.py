from functools import cache

import numpy as np
import pytest
from scipy import integrate, stats

import pbnn
from tests.cases import data, model, quiet_fit, run_python
from tests.truths import LINEAR, assert_mean, linear_data, linear_regression

pytestmark = pytest.mark.slow

engines = pytest.mark.parametrize("engine", ["compiled", "pyro"])


@engines
def test_settings_do_what_they_say(engine):
    shared = {"draws": 20, "warmup": 10, "chains": 2, "engine": engine}
    hmc = quiet_fit(LINEAR, *linear_data(), pbnn.HMC(steps=7, **shared)).to_arviz().sample_stats
    assert hmc["n_steps"].shape == (2, 20)
    assert (hmc["n_steps"].to_numpy()[~hmc["diverging"].to_numpy()] == 7).all()
    nuts = quiet_fit(model(), *data(), pbnn.NUTS(max_depth=3, **shared)).to_arviz().sample_stats
    assert (int(nuts["n_steps"].max()), int(nuts["tree_depth"].max())) == (7, 3)
    assert float(nuts["acceptance_rate"].min()) >= 0 and float(nuts["acceptance_rate"].max()) <= 1
    assert float(nuts["step_size"].std("draw").max()) < 1e-12  # adaptation has ended


@pytest.mark.parametrize("target", [0.65, 0.95])
def test_warm_up_reaches_the_target_acceptance(target):
    posterior = pbnn.fit(LINEAR, *linear_data(), pbnn.NUTS(target_accept=target, warmup=1000))
    assert float(posterior.to_arviz().sample_stats["acceptance_rate"].mean()) == pytest.approx(
        target, abs=0.05
    )


@cache
def mean_noise_by_quadrature():
    (X, y), beta = linear_data(12), np.linspace(0.01, 60, 1500)
    evidence = np.exp([linear_regression(X, y, noise=b**-0.5).log_evidence for b in beta])
    density = evidence * stats.gamma.pdf(beta, 2, scale=1 / (2 * 0.5**2))
    return integrate.trapezoid(density * beta**-0.5) / integrate.trapezoid(density)


@pytest.mark.parametrize(
    "method",
    [pbnn.NUTS(draws=4000), pbnn.NUTS(draws=400, warmup=40, chains=1, engine="pyro")],
    ids=repr,
)
def test_learnt_noise_has_the_posterior_that_quadrature_gives(method):
    X, y = linear_data(12)
    bnn = pbnn.BNN(
        LINEAR.network, pbnn.Gaussian(pbnn.Learned(0.5, shape=2)), LINEAR.prior, standardize=False
    )
    expected = mean_noise_by_quadrature()
    assert_mean(
        pbnn.fit(bnn, X, y, method).to_arviz().posterior["noise"].to_numpy().ravel(), expected
    )


def test_four_chains_finish_twice_in_a_script_with_no_main_guard():
    run_python(
        """
import numpy as np, pbnn
from tests.cases import data, model
for engine in ("compiled", "pyro"):
    method = pbnn.NUTS(draws=4, warmup=8, max_depth=2, engine=engine)
    fits = (pbnn.fit(model(), *data(), method, seed=seed) for seed in (0, 0, 1))
    a, b, c = (fit._approximation.weights.numpy() for fit in fits)
    assert np.array_equal(a, b) and not np.array_equal(a, c)
    assert len({chain.tobytes() for chain in a}) == 4
""",
        timeout=600,
    )


def test_an_interrupt_stops_every_chain():
    """Left alone, this fit would run for days."""
    output = run_python(
        """
import os, signal, threading, time, pbnn
from tests.cases import METHODS, data, model
signal.signal(signal.SIGINT, signal.default_int_handler)
pbnn.fit(model(), *data(), METHODS["hmc"])
for engine in ("compiled", "pyro"):
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        pbnn.fit(model(), *data(), pbnn.HMC(steps=10**11, engine=engine))
    except KeyboardInterrupt:
        used = 1
        while used > 0.1:
            before = time.process_time()
            time.sleep(0.5)
            used = time.process_time() - before
        print("stopped")
""",
        timeout=600,
    )
    assert output.split() == ["stopped", "stopped"]


def test_progress_bar_shows_the_time_left(capsys, monkeypatch):
    monkeypatch.setattr("pbnn._progress._QUIET_SECONDS", 0)
    method = pbnn.HMC(draws=10, warmup=10, steps=3)
    quiet_fit(model(), *data(), method)
    assert capsys.readouterr().err == ""
    quiet_fit(model(), *data(), method, progress=True)
    captured = capsys.readouterr()
    assert "100%" in captured.err and "left" in captured.err and captured.out == ""


@pytest.mark.parametrize("warmup", [0, 100])
def test_draws_use_every_row_though_warm_up_does_not(warmup):
    (X, y), method = linear_data(1_700), pbnn.NUTS(draws=500, warmup=warmup)
    order = y.argsort()  # so that no leading part of the table is like the whole
    posterior = quiet_fit(LINEAR, X[order], y[order], method)
    truth = linear_regression(X, y)
    errors = posterior._approximation.weights[:, 100:].flatten(0, 1).numpy() - truth.mean
    assert_mean(errors, 0.0)
    assert_mean(errors**2, truth.covariance.diagonal())
