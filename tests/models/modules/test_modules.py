import copy

import numpy as np
import pytest
import torch
from torch import nn

import pbnn
from tests.cases import METHODS, bound, data, quiet_fit
from tests.truths import LINEAR, linear_data, linear_regression

TORCH_METHODS = {
    "laplace": pbnn.Laplace(guard=False),
    "kron": pbnn.Laplace(curvature="kron"),
    "diag": pbnn.Laplace(curvature="diag"),
    "nuts": pbnn.NUTS(draws=15, warmup=25, chains=2, max_depth=4),
    "hmc": pbnn.HMC(draws=15, warmup=25, chains=1, steps=10),
    "dropout": pbnn.Dropout(rate=0.05, steps=200, draws=50),
    "svi": pbnn.SVI(steps=150, draws=50),
}


def convolutional(activation=nn.Tanh, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        layers = [nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), activation(), nn.Dropout(0.5)]
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 2))


def images(rows=40):
    rng = np.random.default_rng(0)
    y = np.arange(rows) % 2
    return rng.normal(size=(rows, 1, 4, 4)) + 1.5 * y[:, None, None, None], y


@pytest.mark.parametrize("method", TORCH_METHODS)
@pytest.mark.slow
def test_module_fits_images_reloads_and_is_left_unchanged(method, tmp_path):
    module, (X, y) = convolutional(), images()
    before = copy.deepcopy(module.state_dict())
    posterior = quiet_fit(pbnn.BNN(module, pbnn.Categorical()), X, y, TORCH_METHODS[method])
    probs = posterior.predict(X).probs
    assert (probs.argmax(1) == y).mean() > 0.85
    assert module.training
    for name, value in module.state_dict().items():
        assert value.dtype == before[name].dtype and torch.equal(value, before[name])
    posterior.save(tmp_path / "fit.pbnn")
    again = pbnn.load(tmp_path / "fit.pbnn", network=convolutional(seed=1))
    np.testing.assert_array_equal(again.predict(X).probs, probs)


@pytest.mark.parametrize("curvature", ["full", "kron", "diag"])
def test_sequential_equals_the_same_mlp_under_laplace(curvature):
    X, y = data()
    prior = pbnn.Prior(weight=1.0, bias=1.0, groups="ard")
    mlp, method = (
        pbnn.BNN(pbnn.MLP([3]), pbnn.Gaussian(0.3), prior),
        pbnn.Laplace(curvature=curvature),
    )
    expected = pbnn.fit(mlp, X, y, method)
    # A network has many modes, so the module starts within reach of the same one.
    module = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1))
    near = expected._approximation.modes[0].weights.float() + 0.05
    nn.utils.vector_to_parameters(near, module.parameters())
    found = pbnn.fit(pbnn.BNN(module, mlp.likelihood, prior, standardize=True), X, y, method)
    assert found.log_evidence == pytest.approx(expected.log_evidence, abs=1e-3)
    np.testing.assert_allclose(
        found.predict(X).to_frame(), expected.predict(X).to_frame(), rtol=1e-3
    )


def test_frozen_layers_give_exact_last_layer_inference():
    X, y = linear_data()
    module = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1)).double()
    module[0].requires_grad_(False)
    features = module[:2](torch.from_numpy(X)).numpy()
    truth = linear_regression(features, y)
    posterior = pbnn.fit(pbnn.BNN(module, LINEAR.likelihood, LINEAR.prior), X, y, pbnn.Laplace())
    assert posterior.log_evidence == pytest.approx(truth.log_evidence, abs=1e-7)
    np.testing.assert_allclose(posterior.predict(X).epistemic_std ** 2, truth.at(features)[1])


class Awkward(nn.Module):
    """A layer used twice, a scalar, work in place, and a branch that vmap cannot follow."""

    def __init__(self, branches):
        super().__init__()
        self.first, self.twice, self.last = (
            nn.Linear(2, 3),
            nn.Linear(3, 3),
            nn.Linear(3, 1, bias=False),
        )
        self.gain, self.branches = nn.Parameter(torch.tensor(1.3)), branches

    def forward(self, x):
        if self.branches and x.abs().max() > 1e9:
            return x[:, 0]
        hidden = self.twice(self.twice(self.first(x.mul_(2)).relu_()).tanh())
        return self.gain * self.last(hidden).squeeze(-1)


@pytest.mark.parametrize(
    "network", [Awkward(False), Awkward(True), pbnn.MLP([3, 4], activation="erf")]
)
def test_factored_jacobian_equals_autograds(network):
    net, rows = bound(pbnn.BNN(network), *data(rows=5))
    weights = net.network.initial(torch.Generator().manual_seed(0))
    expected = torch.autograd.functional.jacobian(lambda w: net.network(w, rows.x), weights)
    linear = net.network.linearise(weights, rows.x)
    np.testing.assert_allclose(linear.jacobian(), expected, atol=1e-12)
    np.testing.assert_allclose(
        linear.shifted(weights[None])[0], linear.outputs + expected @ weights
    )


def test_load_refuses_another_network(tmp_path):
    path, frozen = tmp_path / "fit.pbnn", [convolutional(seed=seed) for seed in (0, 1)]
    for module in frozen:
        module[0].requires_grad_(False)
    quiet_fit(pbnn.BNN(frozen[0], pbnn.Categorical()), *images(), TORCH_METHODS["dropout"]).save(
        path
    )
    other_activation = convolutional(nn.ReLU)
    other_activation[0].requires_grad_(False)
    for network, message in [
        (None, "network=module"),
        (convolutional(), "trainable parameters differ"),
        (frozen[1], "other outputs"),
        (other_activation, "other outputs"),
    ]:
        with pytest.raises(pbnn.InputError, match=message):
            pbnn.load(path, network=network)


@pytest.mark.parametrize(
    ("module", "method", "message"),
    [
        (nn.Linear(3, 1), "laplace", "fails on float64 inputs of shape"),
        (nn.Linear(2, 4), "laplace", r"returns shape \(3, 4\).*need shape \(3, 1\)"),
        (nn.Linear(2, 1), "gp", "GPLimit needs an MLP"),
        (
            nn.Sequential(nn.PReLU(2), nn.AvgPool1d(2)),
            "dropout",
            "nn.Linear",
        ),
    ],
)
def test_unsuitable_modules_are_refused(module, method, message):
    with pytest.raises(pbnn.InputError, match=message):
        pbnn.fit(pbnn.BNN(module), *data(), METHODS[method])
