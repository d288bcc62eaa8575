"""A user's `PyroModule`, with priors of its own, as the network."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.nn import PyroModule, PyroSample
from torch import nn

import pbnn
from tests.cases import BRIEF, data, quiet_fit
from tests.truths import BIAS, NOISE, WEIGHT, linear_data, linear_regression


def linear(weight):
    layer = PyroModule[nn.Linear](3, 1)
    layer.weight = PyroSample(weight)
    layer.bias = PyroSample(dist.Normal(0.0, BIAS).expand([1]).to_event(1))
    return layer


def normal(scale, loc=0.0):
    return dist.Normal(loc, scale).expand([1, 3]).to_event(2)


def test_its_priors_give_the_exact_posterior(tmp_path):
    (X, y), scales = linear_data(), np.array([0.25, 1.0, 4.0])
    module = linear(normal(torch.from_numpy(WEIGHT * scales)))
    posterior = pbnn.fit(pbnn.BNN(module, pbnn.Gaussian(NOISE)), X, y, pbnn.Laplace())
    truth = linear_regression(X * scales, y)
    assert posterior.log_evidence == pytest.approx(truth.log_evidence, abs=1e-8)
    posterior.save(tmp_path / "fit.pbnn")
    predictive = pbnn.load(tmp_path / "fit.pbnn", network=module).predict(X)
    np.testing.assert_allclose([predictive.mean, predictive.epistemic_std**2], truth.at(X * scales))
    assert not torch.equal(module.weight, module.weight)  # the user's own still samples


@pytest.mark.parametrize(
    "method",
    [
        BRIEF["laplace"],
        pbnn.Dropout(rate=0.1, steps=5),
        BRIEF["svi"],
        pbnn.HMC(draws=2, warmup=2, steps=2),
    ],
    ids=repr,
)
@pytest.mark.slow
def test_declared_and_plain_weights_mix_under_every_method(method):
    module = PyroModule[nn.Sequential](PyroModule[nn.Linear](2, 3), nn.Tanh(), nn.Linear(3, 1))
    module[0].weight = PyroSample(dist.Normal(0.0, 0.5).expand([3, 2]).to_event(2))
    posterior = quiet_fit(pbnn.BNN(module, standardize=True), *data(), method)
    assert posterior.hyperparameters["net.0.weight"] == pytest.approx(0.5)
    assert np.isfinite(posterior.predict(data()[0]).std).all()
    assert not pyro.get_param_store().keys()


def hierarchical():
    layer = linear(lambda self: normal(self.spread.abs()))
    layer.spread = PyroSample(dist.Normal(0.0, 1.0))
    return layer


class Sampling(nn.Linear):
    def forward(self, x):
        return super().forward(x) + pyro.sample("shift", dist.Normal(0.0, 1.0))


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (linear(dist.Laplace(0.0, 1.0).expand([1, 3]).to_event(2)), "'weight' is a Laplace"),
        (linear(normal(1.0, loc=0.5)), "'weight' has a mean other than zero"),
        (hierarchical(), "'weight' has a scale that is itself sampled"),
        (Sampling(3, 1), "samples 'shift' as it runs"),
    ],
    ids=["laplace", "mean", "hierarchical", "sampling"],
)
def test_any_other_prior_is_refused(module, message):
    with pytest.raises(pbnn.InputError, match=message):
        pbnn.fit(pbnn.BNN(module), *linear_data(), pbnn.Laplace())


def test_a_prior_that_would_be_ignored_is_refused():
    with pytest.raises(pbnn.InputError, match="no effect"):
        pbnn.BNN(linear(normal(1.0)), prior=pbnn.Prior(weight=2.0)).to_pyro(*linear_data())
