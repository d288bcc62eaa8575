import numpy as np
import pyro
import pytest
import torch
from pyro import poutine
from pyro.distributions import transforms
from pyro.infer import autoguide

import pbnn
from tests.cases import data, model, quiet_fit
from tests.truths import LINEAR, linear_data, linear_regression

pytestmark = pytest.mark.slow


def mixed_guide(program):
    guide = autoguide.AutoGuideList(program)
    scales = ["prior_precision", "noise_precision"]
    guide.append(autoguide.AutoDelta(poutine.block(program, expose=scales)))
    guide.append(autoguide.AutoNormal(poutine.block(program, hide=scales), init_scale=0.01))
    return guide


@pytest.mark.parametrize(
    "guide",
    [
        autoguide.AutoNormal,
        autoguide.AutoDiagonalNormal,
        autoguide.AutoLowRankMultivariateNormal,
        autoguide.AutoMultivariateNormal,
        autoguide.AutoDelta,
        mixed_guide,
    ],
)
def test_guides_learn_from_minibatches(guide):
    (X, y), (X_new, y_new) = data(rows=200), data(rows=200, seed=1)
    posterior = quiet_fit(
        pbnn.BNN(pbnn.MLP([20])),
        X,
        y,
        pbnn.SVI(guide, steps=400, lr=0.02, batch_size=50, draws=100),
    )
    predictive = posterior.predict(X_new)
    assert np.sqrt(np.mean((predictive.mean - y_new) ** 2)) < 0.45 * y_new.std()  # a line gets 0.6
    assert (predictive.epistemic_std.max() < 1e-9) == (guide is autoguide.AutoDelta)
    f = pyro.infer.Predictive(
        posterior.model.to_pyro(X, y), guide=posterior.guide, num_samples=50
    )()["f"]
    assert np.corrcoef(f.mean(0).flatten(), y)[0, 1] > 0.9
    assert not pyro.get_param_store().keys()


def test_kl_tempering_keeps_a_wide_network_from_underfitting_to_a_constant():
    X, y = data(rows=60)
    tempered, plain = (
        quiet_fit(
            pbnn.BNN(pbnn.MLP([200])), X, y, pbnn.SVI(steps=600, lr=0.04, draws=200, guard=guard)
        )
        for guard in (True, False)
    )
    assert tempered.predict(X).score(y)["rmse"] < 0.5 * y.std() < plain.predict(X).score(y)["rmse"]
    assert (
        tempered.diagnostics().verdict == "usable"
        and tempered.diagnostics().details["kl_weight"] < 1
    )


def test_kl_tempering_leaves_the_elbo_alone_where_the_targets_are_noise():
    X, y = data(rows=60)[0], np.random.default_rng(3).normal(size=60)
    assert (
        quiet_fit(pbnn.BNN(), X, y, pbnn.SVI(steps=300, draws=5))._diagnostics.details["kl_weight"]
        == 1
    )


def test_a_guide_that_misses_a_site_is_refused():
    def partial_guide(program):
        return autoguide.AutoNormal(poutine.block(program, hide=["bias_1"]))

    with pytest.raises(pbnn.InputError, match="must sample the site 'bias_1'"):
        pbnn.fit(model(), *data(), pbnn.SVI(partial_guide, steps=2))


def planar_flow(program):
    return autoguide.AutoNormalizingFlow(program, transforms.planar)


@pytest.mark.parametrize(
    "guide",
    [
        autoguide.AutoIAFNormal,
        autoguide.AutoStructured,
        autoguide.AutoGaussian,
        autoguide.AutoNormalMessenger,
        autoguide.AutoHierarchicalNormalMessenger,
        autoguide.AutoRegressiveMessenger,
        planar_flow,
    ],
)
def test_every_other_autoguide_nears_the_exact_posterior(guide):
    X, y = linear_data(60)
    X = np.linalg.qr(X - X.mean(0))[0] * 8  # so that a mean-field guide can be exact too
    posterior = quiet_fit(LINEAR, X, y, pbnn.SVI(guide, steps=200, lr=0.03, draws=200))
    mean, variance = linear_regression(X, y).at(X[:5])
    through_pyro = pyro.infer.Predictive(
        posterior.to_pyro(), guide=posterior.guide, num_samples=200, parallel=True
    )
    for f in (posterior.mean_draws(X[:5])[0], through_pyro(X[:5])["f"].reshape(200, 5).numpy()):
        # Between seeds, so short a run scatters the first by up to 0.35 and the second by 0.09.
        np.testing.assert_allclose((f.mean(0) - mean) / variance**0.5, 0, atol=5 * 0.35)
        np.testing.assert_allclose(f.std(0) / variance**0.5, 1, atol=5 * 0.09)
    assert torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize(
    "guide", [autoguide.AutoIAFNormal, autoguide.AutoStructured, autoguide.AutoGaussian]
)
def test_dense_guides_start_at_the_point_estimate_of_a_network(guide):
    X, y = data(rows=100)
    method = pbnn.SVI(guide, steps=100, lr=0.04, batch_size=50, draws=20, guard=False)
    assert quiet_fit(model(), X, y, method).predict(X).score(y)["rmse"] < 0.5 * y.std()


@pytest.mark.parametrize(
    ("guide", "message"),
    [
        (autoguide.AutoNormalizingFlow, r"SVI\(lambda model: AutoNormalizingFlow"),
        (autoguide.AutoCallable, "needs more than a model"),
        (autoguide.AutoDiscreteParallel, "cannot sample a network's weights"),
        (autoguide.AutoContinuous, "cannot sample a network's weights"),
        (autoguide.AutoMessenger, "must be an autoguide class"),
        (autoguide.AutoGuideList, "must sample the site"),
    ],
)
def test_autoguides_that_cannot_fit_say_why(guide, message):
    with pytest.raises(pbnn.InputError, match=message):
        pbnn.fit(model(), *data(), pbnn.SVI(guide, steps=2, guard=False))
