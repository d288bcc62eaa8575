"""Methods written outside the package."""

import pickle
import random
from dataclasses import dataclass

import numpy as np
import pyro
import pytest
import torch

import pbnn
from pbnn.sklearn import BNNRegressor
from tests.cases import BRIEF, briefly_fitted, data, model, quiet_fit
from tests.truths import LINEAR, assert_mean, linear_data, linear_regression


class Walk(pbnn.Method):
    def __init__(self, draws=200):
        self.draws = draws

    def run(self, program, seed):
        pyro.set_rng_seed(seed)
        kernel = pyro.infer.RandomWalkKernel(program, init_step_size=0.05)
        mcmc = pyro.infer.MCMC(kernel, self.draws, warmup_steps=400, disable_progbar=True)
        mcmc.run()
        return mcmc.get_samples(group_by_chain=True)


class Returns(pbnn.Method):
    def __init__(self, make):
        self.make = make

    def run(self, program, seed):
        return self.make(program, seed)


@pytest.mark.slow
def test_the_whole_workflow(tmp_path):
    X, y = linear_data()
    posterior, (mean, variance) = quiet_fit(LINEAR, X, y, Walk(4000)), linear_regression(X, y).at(X)
    errors = posterior.mean_draws(X[:3])[0] - mean[:3]
    assert_mean(errors, 0)
    assert_mean(errors**2, variance[:3])
    assert "Walk (draws=4000)" in repr(posterior) and posterior._diagnostics.min_ess > 10
    assert posterior.to_arviz().posterior["f"].shape == (1, 4000, 30)

    exact = pbnn.fit(LINEAR, X, y, pbnn.Laplace())
    assert pbnn.compare({"walk": posterior, "exact": exact}, X, y)["mean_gap"].max() < 0.1
    posterior.save(tmp_path / "fit.pbnn")
    np.testing.assert_array_equal(
        pbnn.load(tmp_path / "fit.pbnn").predict(X).std, posterior.predict(X).std
    )


@pytest.mark.filterwarnings("ignore::pbnn.ConvergenceWarning")
@pytest.mark.slow
def test_it_runs_in_cross_validation_and_the_estimators():
    X, y = linear_data(60)
    assert pbnn.cross_validate(LINEAR, X, y, Walk(), folds=2)["rmse"].max() < 0.75 * y.std()
    assert BNNRegressor(LINEAR, Walk()).fit(X, y).score(X, y) > 0.5


def test_its_seed_repeats_and_it_leaves_no_trace():
    def scribble(program, seed):
        pyro.param("left", torch.zeros(1))
        noise = torch.rand(()) + np.random.rand() + random.random()
        return {"weight_1": noise.expand(1, 2, 1, 3), "bias_1": torch.zeros(1, 2, 1)}

    def state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before, (X, y) = state(), linear_data()
    a, b, c = (
        quiet_fit(LINEAR, X, y, Returns(scribble), seed=seed).predict(X).mean[0]
        for seed in (0, 0, 2**40 + 1)
    )
    assert a == b != c
    assert state() == before and "left" not in pyro.get_param_store()


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        (None, "Returns.run: draws has no site 'weight_1'"),
        ({"weight_1": np.zeros((5, 1, 3)), "bias_1": np.zeros((5, 1))}, r"\(chain, draw\)"),
        ({"weight_1": np.full((1, 5, 1, 3), np.nan)}, "finite"),
    ],
)
def test_wrong_draws_are_named(draws, message):
    with pytest.raises(pbnn.InputError, match=message):
        pbnn.fit(LINEAR, *linear_data(), Returns(lambda *_: draws))


def test_a_built_in_method_runs_inside_one():
    X, y = data()
    wrapped = quiet_fit(model(), X, y, Returns(BRIEF["hmc"].run))
    np.testing.assert_allclose(wrapped.predict(X).std, briefly_fitted("hmc").predict(X).std)


def test_laplaces_draws_come_with_a_warning():
    with pytest.warns(pbnn.InputWarning, match="linearised"):
        pbnn.Laplace().run(model().to_pyro(*data()), 0)


def test_draws_may_have_the_spare_dimension_that_pyro_gives_them():
    def from_the_prior(program, _):
        draws = pyro.infer.Predictive(program, num_samples=7)()
        return {name: values[None] for name, values in draws.items()}

    posterior = quiet_fit(model(), *data(), Returns(from_the_prior))
    assert posterior.mean_draws(data()[0]).shape == (1, 7, 48)


def test_a_fit_keeps_the_settings_that_made_it_and_pickles_without_the_code():
    draws = {"weight_1": np.zeros((1, 2, 1, 3)), "bias_1": np.zeros((1, 2, 1))}
    (X, y), method = linear_data(), Returns(lambda *_: draws)
    method.level = 1
    posterior = quiet_fit(LINEAR, X, y, method)
    method.level = 2
    copy = pickle.loads(pickle.dumps(posterior))
    assert "Returns (level=1)" in repr(copy) == repr(posterior)
    with pytest.raises(pbnn.InputError, match="code of your own"):
        copy.update(X, y + 1)


def test_a_samplers_subclass_with_a_setting_of_its_own_is_extended_after_loading(tmp_path):
    @dataclass(frozen=True, repr=False)
    class Labelled(pbnn.HMC):
        label: str = "mine"

    method = Labelled(draws=8, warmup=8, chains=2, steps=3)
    posterior = quiet_fit(LINEAR, *linear_data(), method)
    posterior.save(tmp_path / "fit.pbnn")
    with pytest.warns(pbnn.ConvergenceWarning):
        found, expected = (one.extend(2) for one in (pbnn.load(tmp_path / "fit.pbnn"), posterior))
    assert found.hyperparameters == expected.hyperparameters
