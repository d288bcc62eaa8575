import numpy as np
import pyro
import pytest
import torch
from pyro import poutine
from scipy import stats

import pbnn
from tests.cases import BRIEF, METHODS, data, model, quiet_fit
from tests.truths import assert_mean


def test_density_is_the_documented_one():
    X, y = data()
    bnn = pbnn.BNN(
        pbnn.MLP([3]),
        pbnn.Gaussian(pbnn.Learned(0.5, shape=2)),
        pbnn.Prior(weight=pbnn.Learned(0.7, shape=3), bias=2.0),
    )
    trace = poutine.trace(bnn.to_pyro(X, y)).get_trace()
    v = {
        name: site["value"].numpy()
        for name, site in trace.nodes.items()
        if site["type"] == "sample"
    }
    alpha, beta = v["prior_precision"], v["noise_precision"]
    f = np.tanh(stats.zscore(X) @ v["weight_1"].T + v["bias_1"]) @ v["weight_2"][0] + v["bias_2"]
    terms = [
        stats.gamma.logpdf(alpha, 3, scale=1 / (3 * 0.7**2)),
        stats.gamma.logpdf(beta, 2, scale=1 / (2 * 0.5**2)),
        stats.norm.logpdf(v["weight_1"], scale=(2 * alpha[:2]) ** -0.5),
        stats.norm.logpdf(v["weight_2"], scale=(3 * alpha[2]) ** -0.5),
        stats.norm.logpdf(np.append(v["bias_1"], v["bias_2"]), scale=2),
        stats.norm.logpdf(stats.zscore(y), f, beta**-0.5),
    ]
    assert trace.log_prob_sum().item() == pytest.approx(sum(term.sum() for term in terms))


@pytest.mark.parametrize("outputs", [1, 2, 10])
@pytest.mark.parametrize("method", ["laplace", "dropout", "svi"])
@pytest.mark.slow
def test_program_and_guides_pass_pyros_validation(method, outputs):
    X, _ = data(rows=10)  # with ten outputs, as many as rows
    y = np.random.default_rng(0).normal(size=(10, outputs))
    program, guide = model().to_pyro(X, y), quiet_fit(model(), X, y, BRIEF[method]).guide
    with pyro.validation_enabled(), pyro.get_param_store().scope():
        for options in (
            {},
            {"num_particles": 10, "vectorize_particles": True, "max_plate_nesting": 1},
        ):
            assert np.isfinite(pyro.infer.Trace_ELBO(**options).loss(program, guide))
        for parallel in (False, True):
            f = pyro.infer.Predictive(program, guide=guide, num_samples=70, parallel=parallel)()[
                "f"
            ]
            assert f.squeeze().shape == torch.Size([70, 10, outputs][: 2 + (outputs > 1)])
            assert f.std(0).max() > 0


@pytest.mark.parametrize(
    ("groups", "names"),
    [
        ("shared", ["shared"]),
        ("layer", ["weight_1", "bias_1", "weight_2", "bias_2"]),
        ("ard", ["weight_1[x0]", "weight_1[x1]", "bias_1", "weight_2", "bias_2"]),
    ],
)
@pytest.mark.slow
def test_fix_holds_every_scale_that_laplace_found(groups, names):
    X, y = data("two-targets")
    bnn = pbnn.BNN(pbnn.MLP([3]), prior=pbnn.Prior(groups=groups))
    found = pbnn.fit(bnn, X, y, pbnn.Laplace()).hyperparameters
    assert list(found) == [*names, "noise"]
    fixed = bnn.fix(found)
    assert not any("precision" in name for name in poutine.trace(fixed.to_pyro(X, y)).get_trace())
    held = quiet_fit(fixed, X, y, METHODS["nuts"]).hyperparameters
    for name in found:
        assert held[name] == pytest.approx(found[name])


def test_fixing_an_unknown_group_names_the_nearest():
    with pytest.raises(pbnn.InputError, match=r"'weigth_2'.*Did you mean 'weight_2'"):
        model().fix({"weigth_2": 1.0}).to_pyro(*data())


def test_prior_draws_follow_the_hyperprior():
    prior = pbnn.Prior(weight=pbnn.Learned(2.0, shape=6), bias=0.5, groups="layer")
    draws = pbnn.sample_prior(pbnn.BNN(pbnn.MLP([4]), prior=prior), *data(), draws=4000)
    posterior = draws.to_arviz(weights=True).posterior
    variance = 2.0**2 * 6 / 5  # the mean of an inverse Gamma
    assert_mean(posterior["weight_1"][0] ** 2, variance / 2)
    assert_mean(posterior["weight_2"][0] ** 2, variance / 4)
    assert_mean(posterior["bias_1"][0] ** 2, 0.25)


def test_default_prior_gives_finite_predictions():
    predictive = pbnn.sample_prior(pbnn.BNN(), *data()).predict(data()[0])
    assert np.isfinite([*predictive.interval(0.5), predictive.std]).all()
