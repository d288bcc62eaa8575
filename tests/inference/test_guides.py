"""pbnn's guides in plain Pyro loops, and the Pyro program behind every `engine="pyro"`."""

from functools import cache

import numpy as np
import pyro
import pytest
import torch

import pbnn
from pbnn.inference import AutoDropout, AutoNetworkLaplace
from pbnn.models.program import Program
from tests.cases import data, fitted, model, quiet_fit
from tests.truths import LINEAR, assert_mean, linear_data, linear_regression


@pytest.fixture(autouse=True)
def _own_parameter_store():
    with pyro.get_param_store().scope():
        pyro.set_rng_seed(0)
        yield


def train(program, guide, steps, lr=0.1):
    optimiser = pyro.optim.ClippedAdam({"lr": lr, "lrd": 0.02 ** (1 / steps), "clip_norm": 1e9})
    svi = pyro.infer.SVI(program, guide, optimiser, pyro.infer.Trace_ELBO())
    for _ in range(steps):
        svi.step()
    return guide


def test_laplace_guide_finds_the_exact_posterior_of_a_linear_model():
    X, y = linear_data()
    program, truth = LINEAR.to_pyro(X, y), linear_regression(X, y)
    guide = train(program, AutoNetworkLaplace(program), 400)
    gaussian = guide.laplace_approximation().get_posterior()
    np.testing.assert_allclose(gaussian.mean, truth.mean, atol=1e-3)
    np.testing.assert_allclose(gaussian.covariance_matrix, truth.covariance, rtol=1e-8)
    np.testing.assert_allclose(guide.median()["bias_1"], truth.mean[-1], atol=1e-3)


@pytest.mark.slow
def test_laplace_guide_learns_the_scales_that_the_evidence_prefers():
    X, y = linear_data()
    bnn = pbnn.BNN(pbnn.MLP(()), prior=pbnn.Prior(groups="layer"))
    program = bnn.to_pyro(X, y)
    sites = train(program, AutoNetworkLaplace(program), 600, lr=0.2).median()
    scales = torch.cat([sites["prior_precision"], sites["noise_precision"]]) ** -0.5
    exact = pbnn.fit(bnn, X, y, pbnn.GPLimit()).hyperparameters
    np.testing.assert_allclose(scales, list(exact.values()), rtol=0.03)


@pytest.mark.parametrize("make", [AutoNetworkLaplace, AutoDropout])
@pytest.mark.slow
def test_a_network_is_learnt_in_a_plain_loop(make):
    (X, y), (X_new, y_new) = data(rows=100), data(rows=100, seed=1)
    program = model().to_pyro(X, y)
    guide = train(program, make(program), 300)
    guide = guide.laplace_approximation() if make is AutoNetworkLaplace else guide
    draws = pyro.infer.Predictive(program, guide=guide, num_samples=100, parallel=True)(X_new)
    f = program.restore(draws)["f"].reshape(100, -1).numpy()
    assert np.sqrt(np.mean((f.mean(0) - y_new) ** 2)) < 0.45 * y_new.std()  # a line gets 0.6
    assert f.std(0).min() > 0


@cache
def linear_fit(method):
    settings = {
        "laplace": pbnn.Laplace(),
        "dropout": pbnn.Dropout(rate=0.2, steps=200, draws=20_000),
        "svi": pbnn.SVI(steps=60, draws=1_500),
    }
    return quiet_fit(pbnn.BNN(pbnn.MLP(())), *data(), settings[method])


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("method", ["laplace", "dropout", "svi"])
@pytest.mark.slow
def test_pyros_predictive_agrees_with_predict_on_a_linear_model(method, parallel):
    X_new = 3 + data(rows=4, seed=1)[0]  # far from the training rows' mean
    posterior = linear_fit(method)
    program, count = posterior.to_pyro(), 400
    draws = pyro.infer.Predictive(
        program, guide=posterior.guide, num_samples=count, parallel=parallel
    )(X_new)
    simulated = program.restore(draws["y"]).reshape(count, 4)
    with pytest.warns(pbnn.InputWarning, match="outside what the fit saw"):
        predictive = posterior.predict(X_new)
    assert_mean(simulated, predictive.mean)
    assert_mean((simulated.numpy() - predictive.mean) ** 2, predictive.std**2)


def test_laplaces_guide_predicts_through_the_linearised_network():
    posterior, (X, _) = fitted("laplace"), data(rows=4, seed=1)
    program, predictive = posterior.to_pyro(), posterior.predict(X)
    draws = pyro.infer.Predictive(program, guide=posterior.guide, num_samples=4000, parallel=True)
    f = program.restore(draws(X))["f"].reshape(-1, 4).numpy()
    assert_mean(f, predictive.mean)
    assert_mean((f - predictive.mean) ** 2, predictive.epistemic_std**2)


@pytest.mark.parametrize(
    "method",
    [
        pbnn.Laplace(engine="pyro"),
        pbnn.Dropout(engine="pyro"),
        pbnn.NUTS(engine="pyro"),
        pbnn.HMC(engine="pyro"),
        pbnn.SVI(steps=2),
    ],
    ids=repr,
)
def test_the_pyro_engines_run_the_one_program(method, monkeypatch):
    def broken(*_, **__):
        raise ZeroDivisionError

    monkeypatch.setattr(Program, "forward", broken)
    with pytest.raises(ZeroDivisionError):
        pbnn.fit(model(), *data(), method)


def test_fit_makes_its_gaussian_with_the_public_guide(monkeypatch):
    def broken(*_, **__):
        raise ZeroDivisionError

    monkeypatch.setattr(AutoNetworkLaplace, "laplace_approximation", broken)
    with pytest.raises(ZeroDivisionError):
        pbnn.fit(LINEAR, *linear_data(), pbnn.Laplace())


def test_laplaces_engines_find_the_same_fit():
    X, y = data(rows=60)  # enough to hold rows out
    bnn = pbnn.BNN(pbnn.MLP(()))
    fast, plain = (pbnn.fit(bnn, X, y, pbnn.Laplace(engine=name)) for name in ("auto", "pyro"))
    assert plain.log_evidence == pytest.approx(fast.log_evidence, abs=1e-6)
    assert plain.hyperparameters == pytest.approx(fast.hyperparameters, rel=1e-6)


@pytest.mark.parametrize(
    "method",
    [pbnn.Laplace(), pbnn.GPLimit(), pbnn.Dropout(steps=200), pbnn.HMC(draws=30, warmup=30)],
    ids=repr,
)
def test_a_firm_hyperprior_is_honoured(method):
    firm = pbnn.Learned(0.001, shape=1000)
    noise = pbnn.Gaussian(pbnn.Learned(2.0, shape=1000))
    bnn = pbnn.BNN(pbnn.MLP([6]), noise, pbnn.Prior(weight=firm, groups="layer"))
    found = quiet_fit(bnn, *data(), method).hyperparameters
    assert [found["weight_1"], found["noise"]] == pytest.approx([0.001, 2.0], rel=0.1)


@pytest.mark.parametrize("make", [AutoNetworkLaplace, AutoDropout])
def test_misuse_is_named(make):
    with pytest.raises(pbnn.InputError, match=r"model.to_pyro\(X, y\)"):
        make(model())
    with pytest.raises(pbnn.InputError, match="loop of your own"):
        pbnn.SVI(make)
