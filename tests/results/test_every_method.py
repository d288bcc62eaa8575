"""What must hold for every method, and for every likelihood under it."""

import pickle
import random

import numpy as np
import pyro
import pytest
import torch
from scipy import special

import pbnn
from tests.cases import (
    BRIEF,
    METHODS,
    briefly_fitted,
    data,
    every_method,
    every_pair,
    expects_outside,
    fitted,
    model,
    quiet_fit,
)
from tests.truths import assert_mean


@every_pair
@expects_outside
def test_predicts_better_than_ignoring_the_inputs(method, likelihood):
    X, y = data(likelihood, rows=200, seed=1)
    predictive = fitted(method, likelihood).predict(X)
    gain = predictive.log_prob(y) - predictive.log_prob(np.roll(y, 1, axis=0))
    assert gain.shape == (200,) and gain.mean() > 0.5
    assert np.isfinite(list(predictive.score(y).values())).all()
    assert len(predictive.to_frame().dropna()) == 200


@every_pair
def test_saves_reloads_and_pickles(method, likelihood, tmp_path):
    posterior, (X, y) = fitted(method, likelihood), data(likelihood, rows=12, seed=1)
    posterior.save(tmp_path / "fit.pbnn")
    expected, functions = posterior.predict(X), posterior.sample_functions(X, 3)
    table, log_probs = expected.to_frame(), expected.log_prob(y)
    for again in (pbnn.load(tmp_path / "fit.pbnn"), pickle.loads(pickle.dumps(posterior))):
        found = again.predict(X)
        assert found.to_frame().equals(table)
        np.testing.assert_array_equal(found.log_prob(y), log_probs)
        np.testing.assert_allclose(again.sample_functions(X, 3), functions, atol=1e-5)
        assert (again.model, again.log_evidence) == (posterior.model, posterior.log_evidence)
        assert again.hyperparameters == posterior.hyperparameters
        assert repr(again) == repr(posterior) and again._diagnostics == posterior._diagnostics
        assert (again.guide is None) == (method in ("nuts", "hmc", "sghmc", "gp"))
    if again.guide is not None:
        program = again.model.to_pyro(*data(likelihood))
        # So many that even the least dropout rate is sure to drop a unit.
        draws = 2000 if method == "dropout" else 20
        predictive = pyro.infer.Predictive(
            program, guide=again.guide, num_samples=draws, parallel=method == "dropout"
        )
        assert predictive()["f"].std(0).max() > 0


@every_pair
def test_samples_follow_the_stated_distribution(method, likelihood):
    posterior, (X, _) = fitted(method, likelihood), data(rows=2, seed=2)
    predictive = posterior.predict(X)
    draws = predictive.sample(20_000)
    if likelihood in ("bernoulli", "categorical", "ordinal"):
        shares = (draws[..., None] == predictive.classes).mean(0)
        np.testing.assert_allclose(shares, predictive.probs, atol=0.025)  # 5 errors, and κ's own
        logits = posterior.sample_functions(X, 20_000)
        probs = special.softmax(
            np.stack([0 * logits, logits], -1) if logits.ndim == 2 else logits, -1
        )
        if likelihood == "ordinal":  # whose cut points vary with the draw too
            probs = np.random.default_rng(0).permutation(np.vstack(posterior.mean_draws(X)))
        # The mutual information is each function's mean divergence from the pooled prediction.
        assert_mean(special.rel_entr(probs, probs.mean(0)).sum(-1), predictive.mutual_information)
        return
    assert_mean(draws, predictive.mean)
    means = posterior.sample_functions(X, 20_000)
    is_count = likelihood in ("poisson", "negative-binomial")
    means = (
        np.exp(means) if is_count else means[..., 0] if likelihood == "heteroscedastic" else means
    )
    if likelihood in ("proportion", "mixture", "hurdle"):  # whose mean is no one output
        means = np.vstack(posterior.mean_draws(X, draws=20_000))
        means = np.random.default_rng(0).choice(means, len(draws))
    assert_mean((means - predictive.mean) ** 2, predictive.epistemic_std**2)
    if likelihood != "student-t":  # whose fourth moment is infinite
        assert_mean((draws - predictive.mean) ** 2, predictive.std**2)
        assert_mean(
            (draws - predictive.mean) ** 2 - (means - predictive.mean) ** 2,
            predictive.aleatoric_std**2,
        )
    upper = predictive.quantile(0.8)
    if is_count or likelihood in ("proportion", "hurdle"):
        assert ((draws <= upper).mean(0) > 0.785).all() and ((draws < upper).mean(0) < 0.815).all()
    else:
        assert_mean(draws <= upper, 0.8)


@every_pair
def test_a_rows_result_does_not_depend_on_its_batch(method, likelihood, monkeypatch):
    posterior, (X, _) = fitted(method, likelihood), data(rows=9, seed=1)
    whole = posterior.predict(X).to_frame().select_dtypes("number")
    alone = posterior.predict(X[4:5]).to_frame().select_dtypes("number")
    np.testing.assert_allclose(alone, whole[4:5], rtol=1e-7)
    monkeypatch.setattr(
        "pbnn._limits.chunks",
        lambda rows, *_: [slice(at, min(rows, at + 4)) for at in range(0, rows, 4)],
    )
    np.testing.assert_allclose(
        posterior.predict(X).to_frame().select_dtypes("number"), whole, rtol=1e-7
    )


@every_method
@pytest.mark.slow
def test_units_of_y_carry_through(method):
    (X, y), c = data(), 1024.0  # a power of two, so that the standardised targets are the same bits
    plain, scaled = briefly_fitted(method), quiet_fit(model(), X, c * y, BRIEF[method])
    np.testing.assert_allclose(scaled.predict(X).std, c * plain.predict(X).std)
    np.testing.assert_allclose(
        scaled.predict(X).log_prob(c * y), plain.predict(X).log_prob(y) - np.log(c)
    )
    if plain.log_evidence is not None:
        assert scaled.log_evidence == pytest.approx(plain.log_evidence - len(y) * np.log(c))


@every_method
@pytest.mark.slow
def test_noise_is_recovered_and_only_epistemic_spread_shrinks(method):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 400)
    y = np.tanh(x) + 0.1 * rng.normal(size=400)
    settings = {
        "dropout": pbnn.Dropout(steps=800),
        "svi": pbnn.SVI(steps=500, lr=0.02, draws=100),
    }.get(method, METHODS[method])
    few, many = (quiet_fit(model(), x[:n], y[:n], settings).predict(x) for n in (40, 400))
    assert many.aleatoric_std.mean() == pytest.approx(0.1, rel=0.2)
    assert few.aleatoric_std.mean() == pytest.approx(0.1, rel=0.5)
    if method != "dropout":  # whose spread is set by the rate, not by the data
        assert many.epistemic_std.mean() < 0.7 * few.epistemic_std.mean()


@pytest.mark.parametrize(
    "method", [pbnn.Laplace(), pbnn.GPLimit(), pbnn.NUTS(draws=50, chains=2)], ids=repr
)
@pytest.mark.slow
def test_a_wiggly_function_is_not_taken_for_noise(method):
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 200)
    posterior = quiet_fit(pbnn.BNN(), x, np.sin(5 * x) + 0.2 * rng.normal(size=200), method)
    assert np.abs(posterior.predict(x).mean - np.sin(5 * x)).mean() < 0.1


@every_method
@pytest.mark.slow
def test_a_column_of_targets_gives_the_same_numbers(method):
    X, y = data()
    flat, column = (
        briefly_fitted(method).predict(X),
        quiet_fit(model(), X, y[:, None], BRIEF[method]).predict(X),
    )
    assert (flat.mean.shape, column.mean.shape) == ((48,), (48, 1))
    np.testing.assert_array_equal(column.std[:, 0], flat.std)
    for predictive in (flat, column):
        np.testing.assert_array_equal(predictive.log_prob(y), flat.log_prob(y[:, None]))
    assert flat.sample(48).shape == (48, 48)
    with pytest.raises(pbnn.InputError, match="48 columns"):
        flat.log_prob(np.tile(y, (48, 1)))


@pytest.mark.parametrize(
    "method",
    [
        *BRIEF.values(),
        pbnn.NUTS(draws=5, warmup=5, max_depth=3, chains=2, engine="pyro"),
        pbnn.Dropout(rate=0.1, steps=3, engine="pyro"),
    ],
    ids=repr,
)
@pytest.mark.slow
def test_fits_leave_no_trace(method):
    def global_state():
        numpy_state = np.random.get_state()
        seeds = (
            torch.get_rng_state().tolist(),
            numpy_state[1].tolist(),
            numpy_state[2],
            random.getstate(),
        )
        return seeds, torch.get_default_dtype(), torch.get_num_threads(), torch.is_grad_enabled()

    X, y = data()
    with pyro.get_param_store().scope():
        pyro.param("means", torch.ones(3))
        before = global_state()
        first = quiet_fit(model(), X, y, method).predict(X).mean
        assert global_state() == before
        assert list(pyro.get_param_store().keys()) == ["means"]
        assert pyro.param("means").tolist() == [1, 1, 1]
    quiet_fit(model("categorical"), *data("categorical"), method, seed=5)
    torch.rand(3)
    np.testing.assert_array_equal(quiet_fit(model(), X, y, method).predict(X).mean, first)


@pytest.mark.filterwarnings("ignore::pbnn.ConvergenceWarning")
@pytest.mark.slow
def test_fits_in_threads_do_not_disturb_each_other():
    from concurrent.futures import ThreadPoolExecutor

    def mean(seed):
        return (
            pbnn.fit(model(), *data(), pbnn.SVI(steps=40, draws=20), seed=seed)
            .predict(data()[0])
            .mean
        )

    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_allclose(list(pool.map(mean, [0, 1])), [mean(0), mean(1)], rtol=1e-6)


def test_members_that_do_not_apply_name_those_that_do():
    X, _ = data()
    numbers, classes = fitted("laplace").predict(X), fitted("laplace", "categorical").predict(X)
    for member in ("probs", "classes", "labels", "entropy", "mutual_information"):
        with pytest.raises(pbnn.InputError, match=f"{member} applies to classes.*Use mean"):
            getattr(numbers, member)
    for member in ("mean", "std", "epistemic_std", "aleatoric_std"):
        assert not hasattr(classes, member)
    with pytest.raises(pbnn.InputError, match="Use probs"):
        classes.interval()
    with pytest.raises(pbnn.InputError, match="level"):
        numbers.interval(90)
    with pytest.raises(pbnn.InputError, match="any method but Dropout"):
        fitted("dropout").relevance()


@pytest.mark.parametrize("method", [name for name in METHODS if name != "dropout"])
@pytest.mark.slow
def test_relevance_ranks_a_useless_column_last(method):
    X, y = data(rows=150)
    columns = {"a": X[:, 0], "noise": np.random.default_rng(5).normal(size=150), "b": X[:, 1]}
    relevance = quiet_fit(model(), columns, y, METHODS[method]).relevance()
    assert list(relevance.index) == ["a", "noise", "b"] and relevance.idxmin() == "noise"
