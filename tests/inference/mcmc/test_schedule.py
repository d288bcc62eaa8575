"""When the samplers stop, and what they choose on the way."""

import numpy as np
import pytest
import torch

import pbnn
from pbnn._progress import Monitor
from pbnn.inference.mcmc import tuning
from pbnn.inference.mcmc.chain import ChainState
from tests.cases import bound, data, model, quiet_fit, shared_file
from tests.truths import (
    BIAS,
    LINEAR,
    NOISE,
    WEIGHT,
    assert_mean,
    design,
    linear_data,
    linear_regression,
)

pytestmark = pytest.mark.slow


def shape(posterior):
    return posterior._approximation.shape


def warmup(posterior):
    return posterior._result.state["iteration"][0] - shape(posterior)[1]


@pytest.fixture
def only_the_tolerance(monkeypatch):
    """No more chains or draws than the error calls for, however cheap they are."""
    monkeypatch.setattr(tuning, "AMPLE_DRAWS", 1)
    monkeypatch.setattr(tuning, "CHEAP_BUDGET", np.inf)


def test_the_stopping_rule_keeps_a_linear_model_calibrated(only_the_tolerance):
    """Over truths from the prior, intervals cover and the reported error is the real one."""
    rng, (X, _), method = np.random.default_rng(0), linear_data(), pbnn.NUTS(tolerance=0.02)
    ranks, errors, reported, lengths = [], [], [], set()
    for seed in range(40):
        truth = rng.normal(size=4) * [WEIGHT, WEIGHT, WEIGHT, BIAS]
        y = design(X) @ truth + NOISE * rng.normal(size=len(X))
        posterior = pbnn.fit(LINEAR, X, y, method, seed=seed)
        predictive, (mean, _) = posterior.predict(X), linear_regression(X, y).at(X)
        ranks.append((posterior._approximation.weights.flatten(0, 1).numpy() < truth).mean(0))
        errors.append(np.mean(((predictive.mean - mean) / predictive.std) ** 2))
        reported.append(posterior.diagnostics().details["mcse_share"])
        lengths.add(shape(posterior))
    assert max(reported) <= 0.02 and len(lengths) > 1
    assert_mean(np.subtract(ranks, 0.5), 0)
    assert_mean(np.subtract(ranks, 0.5) ** 2, 1 / 12)
    assert 1 / 1.5 < np.sqrt(np.mean(errors) / np.mean(np.square(reported))) < 1.5


@pytest.mark.parametrize("sampler", [pbnn.NUTS, pbnn.HMC])
def test_a_smaller_tolerance_takes_more_draws_up_to_the_most(sampler, only_the_tolerance):
    def fit(**settings):
        return quiet_fit(LINEAR, *linear_data(), sampler(chains=4, **settings))

    loose, tight, capped = fit(), fit(tolerance=0.004), fit(tolerance=0.004, max_draws=70)
    assert shape(loose) == (4, 50) and shape(capped) == (4, 70) and shape(tight)[1] > 300
    errors = [one.diagnostics().details["mcse_share"] for one in (tight, capped)]
    assert errors[0] <= 0.004 < errors[1]
    assert shape(fit(max_draws=3)) == (4, 3)


def test_explicit_settings_are_kept():
    posterior = quiet_fit(model(), *data(), pbnn.NUTS(draws=20))
    assert (shape(posterior), warmup(posterior)) == ((4, 20), 150)
    posterior = quiet_fit(model(), *data(), pbnn.HMC(warmup=37, chains=3, steps=9, max_draws=99))
    assert (shape(posterior)[0], warmup(posterior)) == (3, 37)
    assert posterior._result.stats["n_steps"].max() == 9


def rugged_fit(*method, seed=0):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (300, 3))
    y = np.sin(4 * X[:, 0]) * X[:, 1] + np.sin(5 * X[:, 2]) + 0.001 * rng.normal(size=300)
    return quiet_fit(pbnn.BNN(pbnn.MLP([20])), X, y, *method, seed=seed)


@pytest.fixture(scope="module")
def rugged():
    return rugged_fit()


def test_clean_data_get_more_warm_up_where_more_chains_do_not_take_the_budget():
    fits = (rugged_fit(pbnn.NUTS(chains=4, max_draws=50), seed=seed) for seed in range(10))
    assert any(warmup(one) > tuning.MIN_WARMUP for one in fits)


def test_clean_data_get_more_chains_and_keep_long_trajectories(rugged):
    assert shape(rugged)[0] > tuning.CHAINS
    assert rugged._result.state["length"][0] == tuning.NUTS_LENGTH
    assert (
        len({chain.numpy().tobytes() for chain in rugged._approximation.weights})
        == shape(rugged)[0]
    )


def test_a_smooth_start_that_fits_far_worse_is_given_up(rugged):
    assert set(rugged._result.state["start"]) == set(range(tuning.SMOOTH_START))


def test_noisy_data_get_short_trajectories_that_mix_the_scales():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 5))
    y, method = X[:, 0] + rng.normal(size=200), pbnn.NUTS(draws=1)
    # One short window decides, so about one run in eight keeps its long trajectories.
    runs = (quiet_fit(pbnn.BNN(), X, y, method, seed=seed) for seed in range(7))
    posterior = sorted(runs, key=lambda one: one._result.state["length"][0])[3].extend(600)
    assert posterior._result.state["length"][0] < tuning.NUTS_LENGTH
    # Gibbs draws alone would move the log of a scale over 50 weights by 0.1 a time, either way.
    log_scales = -0.5 * posterior._approximation.alpha[..., :5].log()
    assert (log_scales[:, 4:] - log_scales[:, :-4]).std() > 1.3 * np.sqrt(4 * 2) * 0.1


def test_starts_differ_in_their_scales():
    states = [ChainState.first(*bound(model(), *data()), i, i, 1, i) for i in range(4)]
    first, output = np.transpose([state.alpha[[0, -2]] ** -0.5 for state in states])
    assert len(set(first)) == 4 and first.max() > 10 * first.min()
    assert output[tuning.SMOOTH_START] > 5 * output[0]


def test_a_seed_repeats_however_the_clock_runs(monkeypatch):
    def weights():
        method = pbnn.NUTS(max_depth=4, chains=2, tolerance=0.01, max_draws=100)
        return quiet_fit(model(), *data(), method)._approximation.weights

    usual = weights()
    monkeypatch.setattr("pbnn.inference.mcmc.run._ROUND_SECONDS", 0.01)
    assert torch.equal(weights(), usual)


@pytest.mark.parametrize("seed", range(4))
def test_default_nuts_finds_both_modes_of_neals_example(seed):
    table, vague = np.loadtxt(shared_file("reference/rdata"))[:100], pbnn.Learned(0.05, shape=0.25)
    prior = pbnn.Prior(weight=vague, bias=vague, groups="layer", scales={"bias_2": 100.0})
    bnn = pbnn.BNN(pbnn.MLP([8]), pbnn.Gaussian(vague), prior, standardize=False)
    posterior = pbnn.fit(bnn, table[:, :1], table[:, 1], seed=seed)
    lower, upper = posterior.predict([[-3.0], [3.0]]).interval(0.8)
    assert (lower < [-2.10, 2.96]).all() and (upper > [-2.10, 2.96]).all()


@pytest.mark.parametrize("engine", ["compiled", "pyro"])
def test_a_long_run_says_how_long_and_what_is_quicker(engine, monkeypatch):
    said = []

    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Monitor, "say", lambda _, message: said.append(message))
    monkeypatch.setattr(Monitor, "begin", stop)
    for method in (pbnn.HMC(draws=1, warmup=0, steps=1), pbnn.HMC(draws=10**6, steps=10**5)):
        with pytest.raises(KeyboardInterrupt):
            pbnn.fit(model(), *data(), pbnn.HMC(**vars(method) | {"engine": engine}), progress=True)
    (message,) = [one for one in said if "Sampling will" in one]
    assert "hours" in message and "Laplace" in message
    assert ("SGHMC" in message) == (engine == "pyro")


def test_a_warm_up_too_short_to_judge_it_has_no_smooth_start():
    posterior = quiet_fit(model(), *data(), pbnn.HMC(draws=8, warmup=10, steps=5))
    assert tuning.SMOOTH_START not in posterior._result.state["start"]


@pytest.mark.parametrize(("needed", "chains"), [(5.5, 6), (30, 4)])
def test_a_failing_run_adds_the_chains_it_needs_if_it_can_afford_them(needed, chains, monkeypatch):
    monkeypatch.setattr("pbnn.inference.mcmc.engine.Engine.budget", 7_000)
    monkeypatch.setattr("pbnn.inference.mcmc.schedule.chains_needed", lambda *_: needed)
    assert shape(quiet_fit(model(), *data(), pbnn.HMC(steps=10)))[0] == chains
