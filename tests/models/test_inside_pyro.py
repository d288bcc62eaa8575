"""The network inside a Pyro model of the user's own, and the program at new rows."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import autoguide

import pbnn
from tests.cases import data, model
from tests.truths import BIAS, LINEAR, NOISE, WEIGHT, assert_mean, design, linear_data

GROUPS, SPREAD = 3, 0.7


def grouped_problem():
    """A model with group intercepts, and the mean and covariance of its exact posterior."""
    X, y = linear_data()
    group = np.arange(len(X)) % GROUPS
    y = y + np.array([-1.0, 0.0, 0.8])[group]
    net = LINEAR.to_pyro_module(X, y)

    def grouped(x):
        with pyro.plate("groups", GROUPS):
            intercept = pyro.sample("intercept", dist.Normal(x.new_zeros(()), SPREAD))
        with pyro.plate("rows", len(x)):
            mean = net(x)[..., 0] + intercept[..., group]
            pyro.sample("y", dist.Normal(mean, NOISE), obs=torch.from_numpy(y))

    A = np.column_stack([np.eye(GROUPS)[group], design(X)])
    prior = np.array([SPREAD] * GROUPS + [WEIGHT] * 3 + [BIAS]) ** -2.0
    covariance = np.linalg.inv(A.T @ A / NOISE**2 + np.diag(prior))
    return grouped, net.encode(X), covariance @ A.T @ y / NOISE**2, covariance


def test_group_intercepts_have_the_exact_posterior():
    grouped, x, mean, covariance = grouped_problem()
    with pyro.get_param_store().scope():
        guide = autoguide.AutoLaplaceApproximation(grouped)  # exact for a Gaussian posterior
        guide(x)
        guide.loc.data = torch.from_numpy(mean)
        loss = pyro.infer.Trace_ELBO().differentiable_loss(grouped, guide, x)
        (gradient,) = torch.autograd.grad(loss, list(guide.parameters()))
        found = guide.laplace_approximation(x).get_posterior().covariance_matrix
    np.testing.assert_allclose(gradient, 0, atol=1e-8)
    np.testing.assert_allclose(found.detach(), covariance, atol=1e-10)


@pytest.mark.slow
def test_pyros_sampler_finds_that_posterior():
    grouped, x, mean, covariance = grouped_problem()
    pyro.set_rng_seed(0)
    kernel = pyro.infer.NUTS(grouped, full_mass=True, max_tree_depth=4)
    mcmc = pyro.infer.MCMC(kernel, 400, 150, disable_progbar=True)
    mcmc.run(x)
    sites = mcmc.get_samples()
    draws = torch.cat([sites[name].flatten(1) for name in ("intercept", "weight_1", "bias_1")], 1)
    assert_mean(draws, mean)
    assert_mean((draws.numpy() - mean) ** 2, covariance.diagonal())


def latent_sites(trace):
    return {
        name: site["value"].shape
        for name, site in trace.iter_stochastic_nodes()
        if name not in ("rows", "y")
    }


def test_new_rows_keep_the_sites_and_the_encoder_and_leave_y_free():
    X, y = data()
    frame = pd.DataFrame({"a": X[:, 0], "kind": np.where(X[:, 1] > 0, "up", "down")})
    program = model().to_pyro(frame, y)
    whole = poutine.trace(program).get_trace()
    latent = {name: whole.nodes[name]["value"] for name in latent_sites(whole)}
    part = poutine.trace(poutine.condition(program, latent)).get_trace(frame.iloc[5:8, ::-1])
    torch.testing.assert_close(part.nodes["f"]["value"], whole.nodes["f"]["value"][5:8])
    assert whole.nodes["y"]["is_observed"] and not part.nodes["y"]["is_observed"]
    assert latent_sites(poutine.trace(program).get_trace(frame[:2])) == latent_sites(whole)
    assert list(latent) == [
        "prior_precision", "noise_precision", "weight_1", "bias_1", "weight_2", "bias_2"
    ]  # fmt: skip
    np.testing.assert_allclose(program.restore(whole.nodes["y"]["value"])[:, 0], y)


def test_classes_are_restored_as_labels():
    X, y = data("categorical")
    program = model("categorical").to_pyro(X, y)
    assert list(program.restore(program())) == list(y)
    assert set(program.restore(program(X))) <= set(y)


def test_two_networks_in_one_module_have_sites_of_their_own():
    X, y = data()

    class Pair(pyro.nn.PyroModule):
        def __init__(self):
            super().__init__()
            self.mean, self.noise = (model().to_pyro_module(X, y) for _ in range(2))

        def forward(self, x):
            return self.mean(x), self.noise(x)

    pair = Pair()
    trace = poutine.trace(pair).get_trace(pair.mean.encode(X))
    assert {"mean.weight_1", "noise.weight_1", "noise.prior_precision"} <= set(trace.nodes)
    assert not torch.equal(*trace.nodes["_RETURN"]["value"])


def test_the_network_asks_for_encoded_rows():
    X, y = data()
    with pytest.raises(pbnn.InputError, match=r"net.encode\(X\)"):
        model().to_pyro_module(X, y)(X)


@pytest.mark.parametrize("plate", [{"subsample_size": 10}, {"dim": -2}])
def test_there_is_one_network_inside_any_plate(plate):
    X, y = data()
    net = model().to_pyro_module(X, y)
    with pyro.plate("rows", len(X), **plate):
        assert net(net.encode(X)).shape == (len(X), 1)
