from dataclasses import replace

import arviz as az
import numpy as np
import pytest
import xarray

import pbnn
from pbnn import datasets
from pbnn._results import convergence
from tests.cases import ROOT, data, fitted, model, shared_file
from tests.truths import LINEAR, linear_data

NET = pbnn.BNN(
    pbnn.MLP([3]), pbnn.Gaussian(0.3), pbnn.Prior(weight=1.0, bias=1.0), standardize=False
)


@pytest.fixture
def copies():
    """Four chains, each a permuted and sign-flipped copy of one well-mixed chain."""
    rng = np.random.default_rng(0)
    shapes = {"weight_1": (3, 2), "bias_1": (3,), "weight_2": (1, 3), "bias_2": (1,)}
    one = {
        name: rng.normal(size=s) + 0.05 * rng.normal(size=(2000, *s)) for name, s in shapes.items()
    }
    draws = {name: [] for name in one}
    for order, signs in [
        ([0, 1, 2], [1, 1, 1]),
        ([2, 0, 1], [1, -1, 1]),
        ([1, 0, 2], [-1, 1, 1]),
        ([2, 1, 0], [-1, -1, -1]),
    ]:
        draws["weight_1"].append(one["weight_1"][:, order] * np.array(signs)[:, None])
        draws["bias_1"].append(one["bias_1"][:, order] * signs)
        draws["weight_2"].append(one["weight_2"][..., order] * signs)
        draws["bias_2"].append(one["bias_2"])
    return {name: np.stack(chains) for name, chains in draws.items()}


def adopted(draws, noise=0.3):
    """With targets that scatter about the last chain's function."""
    X, last = data()[0], {name: values[-1].mean(0) for name, values in draws.items()}
    X = (X - X.mean(0)) / X.std(0)
    f = np.tanh(X @ last["weight_1"].T + last["bias_1"]) @ last["weight_2"][0] + last["bias_2"]
    y = f + noise * np.random.default_rng(0).normal(size=len(X))
    return pbnn.Posterior.from_draws(NET, X, y, draws)


def assert_fails(posterior, message):
    with pytest.warns(pbnn.ConvergenceWarning, match=message):
        assert posterior.diagnostics().verdict == "failed"


@pytest.mark.slow
def test_permuted_copies_converge_though_their_weights_disagree(copies):
    weights = xarray.Dataset({"w": (("chain", "draw", "unit"), copies["bias_1"])})
    assert float(az.rhat(weights)["w"].max()) > 1.5
    found = adopted(copies)._computation
    assert (found.verdict, found.divergences) == ("converged", None)
    assert found.max_rhat < 1.01 and found.min_ess > 400


@pytest.mark.slow
def test_a_small_disagreement_is_usable_and_stated(copies):
    copies["bias_2"][0] += 0.1
    found = adopted(copies)._computation
    assert found.verdict == "usable" and found.max_rhat > 1.01
    # One chain in four is off by 0.1, beside a predictive spread of a little over 0.3.
    assert found.details["disagreement"] == pytest.approx(
        0.1 * np.sqrt(3 / 16 * 8 / 7) / 0.33, rel=0.15
    )
    assert f"{found.details['disagreement']:.0%}" in found.advice


@pytest.mark.slow
def test_chains_with_different_functions_fail(copies):
    copies["weight_2"][0] *= -1
    assert_fails(adopted(copies), "predict different things.*Raise warmup")


@pytest.mark.slow
def test_chains_that_disagree_are_a_misfit_only_if_the_likeliest_is(copies, tmp_path):
    draws = {name: values[:, :200].copy() for name, values in copies.items()}
    draws["bias_2"][:3] += 2
    one_is_right = adopted(draws)
    assert not one_is_right.check()["ok"].all()
    assert_fails(one_is_right, "predict different things.*The model may be the cause")

    adopted(draws, noise=3.0).save(tmp_path / "fit.pbnn")
    with pytest.warns(pbnn.ConvergenceWarning, match="^The model does not reproduce"):
        found = pbnn.load(tmp_path / "fit.pbnn").diagnostics()
    assert found.verdict == "misfit" and "predict different things" in found.computation

    draws["bias_2"] += np.linspace(0, 4, 200)[:, None]
    assert_fails(adopted(draws, noise=3.0), "still drifting")


@pytest.mark.slow
@pytest.mark.parametrize(("wrong", "verdict"), [(1, "failed"), (3, "misfit")])
def test_one_chain_that_passes_does_not_hide_a_misfit_in_the_rest(copies, wrong, verdict):
    draws = {name: values[:, :200].copy() for name, values in copies.items()}
    draws["bias_2"][:wrong] += 6 / wrong
    posterior = adopted(draws)
    posterior._result.stats["lp"][0] += 1e6  # as when a noise has collapsed onto some rows
    with pytest.warns(pbnn.ConvergenceWarning):
        assert posterior.diagnostics().verdict == verdict


def shifted(copies, shifts):
    """As many chains as shifts, each of which predicts that much more."""
    draws = {name: values[np.arange(len(shifts)) % 4, :100] for name, values in copies.items()}
    draws["bias_2"] += np.reshape(shifts, (len(shifts), -1, 1))
    return adopted(draws)


def test_disagreement_is_excused_only_where_the_pooled_error_is_small(copies):
    assert_fails(shifted(copies, [-0.2, 0.2] * 2), r"predict different things.*pool \d+ chains")
    found = shifted(copies, [-0.2, 0.2] * 8)._computation
    assert found.verdict == "usable" and found.details["disagreement"] > 0.5
    leverage = (0.33**2 + 0.2**2) / 0.3**2 - 1
    expected = 0.2 / np.sqrt(15) / np.hypot(0.33, 0.2) * np.sqrt((1 + leverage) / (1 - leverage))
    assert found.details["mcse_share"] == pytest.approx(expected, rel=0.1)
    assert f"error is {found.details['mcse_share']:.0%}" in found.advice


def test_disagreement_that_follows_the_start_is_not_excused(copies):
    posterior = shifted(copies, [-0.2, 0.2] * 8)
    rows, verdicts = posterior.to_pyro().rows, []
    for starts in (np.arange(16) % 2, np.arange(16) // 8):
        result = replace(posterior._result, state={"start": starts})
        verdicts.append(convergence.diagnose(result, rows, posterior._method))
    assert verdicts[0].verdict == "failed" and "how they started" in verdicts[0].advice
    assert verdicts[1].verdict == "usable" and verdicts[1].details["nested_rhat"] < 1.01


def test_chains_that_drift_together_fail(copies):
    assert_fails(shifted(copies, [np.linspace(0, 0.4, 100)] * 16), "still drifting.*Raise warmup")


@pytest.mark.slow
def test_a_stuck_chain_fails(copies):
    for values in copies.values():
        values[2] = values[2, 0]
    assert_fails(adopted(copies), "Chain 2 is stuck.*Raise warmup")


@pytest.mark.slow
def test_chains_that_creep_from_one_start_fail(copies):
    rng = np.random.default_rng(0)
    creeping = {
        name: v[0, 0] + 1e-7 * rng.normal(size=v.shape).cumsum(1) for name, v in copies.items()
    }
    assert_fails(adopted(creeping), "hardly moved")


def test_one_chain_is_never_called_converged(copies):
    assert (
        adopted({name: values[:1] for name, values in copies.items()})._computation.verdict
        == "usable"
    )


@pytest.mark.parametrize("draws", [1, 10])
def test_a_few_draws_fail(draws):
    with pytest.warns(pbnn.ConvergenceWarning, match="too few"):
        pbnn.fit(LINEAR, *linear_data(), pbnn.NUTS(draws=draws))


def test_a_divergent_run_fails():
    with pytest.warns(pbnn.ConvergenceWarning, match="diverged.*Raise target_accept"):
        posterior = pbnn.fit(model(), *data(), pbnn.NUTS(target_accept=0.05, draws=100))
    assert (
        posterior._diagnostics.divergences
        == int(posterior.to_arviz().sample_stats["diverging"].sum())
        > 40
    )


@pytest.mark.slow
def test_an_easy_posterior_converges_unless_it_diverged():
    posterior = pbnn.fit(LINEAR, *linear_data(), pbnn.NUTS(draws=2000))
    assert posterior.diagnostics().verdict == "converged"
    rows = posterior.to_pyro().rows
    stats = posterior._result.stats
    stats["diverging"][0, 0] = True
    assert convergence.diagnose(posterior._result, rows, posterior._method).verdict == "usable"
    stats["acceptance_rate"][1] = 0.0
    assert (
        "Chain 1 is stuck"
        in convergence.diagnose(posterior._result, rows, posterior._method).advice
    )


@pytest.mark.parametrize(
    "bnn", [pbnn.BNN(), pbnn.read_model(ROOT / "models" / "mackay-toy.toml")], ids=repr
)
@pytest.mark.slow
def test_default_nuts_does_not_fail_on_the_toy(bnn):
    assert pbnn.fit(bnn, *datasets.toy()).diagnostics().verdict != "failed"


@pytest.mark.slow
def test_default_nuts_does_not_fail_on_concrete_and_predicts_well():
    train, test = (
        pbnn.read_table(shared_file(f"concrete-{part}.csv")) for part in ("train", "test")
    )
    with pytest.warns(pbnn.InputWarning, match="left out as copies"):
        posterior = pbnn.fit(pbnn.BNN(), train.drop(columns="strength"), train["strength"])
    assert posterior.diagnostics().verdict != "failed"
    scores = posterior.predict(test).score(test["strength"])
    assert scores["rmse"] < 5 and 0.8 <= scores["coverage"] <= 0.97


@pytest.mark.parametrize("method", ["laplace", "dropout", "svi", "gp"])
@pytest.mark.slow
def test_independent_draws_get_no_rhat(method):
    found = fitted(method)._diagnostics
    assert (found.max_rhat, found.min_ess, found.divergences) == (None, None, None)
    assert "R-hat" not in repr(found) and found.advice in repr(found)


@pytest.mark.parametrize("method", [pbnn.Laplace(), pbnn.GPLimit()], ids=repr)
def test_scales_chosen_from_a_few_rows_are_not_called_converged(method):
    found = pbnn.fit(model(), *data(rows=8), method).diagnostics()
    assert found.verdict == "usable" and "only 8 rows" in found.advice


def test_draws_from_pyros_own_mcmc_get_pbnns_predictions():
    import pyro

    X, y = linear_data()
    mcmc = pyro.infer.MCMC(pyro.infer.NUTS(LINEAR.to_pyro(X, y)), 20, 20, disable_progbar=True)
    mcmc.run()
    draws = mcmc.get_samples(group_by_chain=True)
    expected = X @ draws["weight_1"].mean((0, 1, 2)).numpy() + draws["bias_1"].mean().item()
    np.testing.assert_allclose(
        pbnn.Posterior.from_draws(LINEAR, X, y, draws).predict(X).mean, expected
    )


def test_malformed_outside_draws_are_named(copies):
    for change, message in [
        ({"bias_1": copies["bias_1"][0]}, r"draws\['bias_1'\] has shape"),
        ({"bias_2": copies["bias_2"] * np.nan}, "finite"),
    ]:
        with pytest.raises(pbnn.InputError, match=message):
            pbnn.Posterior.from_draws(NET, *data(), copies | change)
    with pytest.raises(pbnn.InputError, match="no site 'prior_precision'"):
        pbnn.Posterior.from_draws(pbnn.BNN(pbnn.MLP([3])), *data(), copies)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pbnn.ConvergenceWarning", "ignore::pbnn.InputWarning")
def test_the_advice_on_noiseless_data_helps_when_followed():
    X = np.random.default_rng(0).uniform([-5, 0], [10, 15], (550, 2))
    a, b = X.T
    y = (b - 0.129 * a**2 + 1.592 * a - 6) ** 2 + 9.602 * np.cos(a) + 10  # Branin's function
    nuts, gp = (pbnn.fit(pbnn.BNN(), X[:50], y[:50], one) for one in (pbnn.NUTS(), pbnn.GPLimit()))
    assert "Use GPLimit(), or else max_depth=" in nuts.diagnostics().advice
    errors = [one.predict(X[50:]).score(y[50:])["rmse"] for one in (nuts, gp)]
    assert errors[1] < errors[0] / 2
    assert "noise" not in fitted("nuts").diagnostics().advice


def test_each_sampler_advises_in_terms_of_its_own_settings():
    def advice_if_stuck(method):
        posterior = fitted(method)
        stats = posterior._result.stats
        stuck = replace(posterior._result, stats=stats | {"acceptance_rate": 0 * stats["lp"]})
        return convergence.diagnose(stuck, posterior.to_pyro().rows, posterior._method).advice

    assert advice_if_stuck("hmc").endswith("Raise warmup and target_accept.")
    assert advice_if_stuck("sghmc").endswith("and batch_size. SGHMC's draws are approximate.")
