import numpy as np
import pytest
import torch
from scipy import special

import pbnn
from pbnn.models.kernels import Kernel
from tests.cases import bound
from tests.truths import assert_mean

X = np.array([[0.0, 0.0], [1.0, -0.5], [-1.5, 2.0], [0.9, -0.4]])
Y = np.arange(4.0)
ACTIVATIONS = {"tanh": np.tanh, "erf": special.erf, "sigmoid": special.expit}


def kernel_of(model):
    net, rows = bound(model, X, Y)
    return Kernel.of(net, net.prior.precisions.value), rows.x


@pytest.mark.parametrize("hidden", [[100], [100, 30]])
@pytest.mark.parametrize("activation", [*ACTIVATIONS, "relu"])
@pytest.mark.slow
def test_kernel_is_the_covariance_of_wide_networks(activation, hidden):
    prior = pbnn.Prior(weight=1.5, bias=0.4, scales={"weight_1[x1]": 0.6, "bias_2": 0.2})
    model = pbnn.BNN(pbnn.MLP(hidden, activation=activation), prior=prior, standardize=False)
    f = pbnn.sample_prior(model, X, Y, draws=8000).sample_functions(X, 8000)
    kernel, x = kernel_of(model)
    assert_mean(f[:, :, None] * f[:, None, :], kernel.gram(x).numpy())
    np.testing.assert_allclose(kernel.diagonal(x), kernel(x, x).diagonal(), rtol=1e-9)


@pytest.mark.parametrize("scale", [0.3, 2.0, 8.0])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_kernel_equals_the_integral_on_a_fine_grid(activation, scale):
    prior = pbnn.Prior(weight=1.0, bias=0.5, scales={"weight_1": scale})
    kernel, x = kernel_of(
        pbnn.BNN(pbnn.MLP([1], activation=activation), prior=prior, standardize=False)
    )
    root = np.linalg.cholesky(0.25 + scale**2 / 2 * X[1:3] @ X[1:3].T)
    grid = np.linspace(-7, 7, 1401)
    a, b = np.meshgrid(grid, grid, sparse=True)
    density, g = np.exp(-(a**2 + b**2) / 2), ACTIVATIONS[activation]
    integral = (
        np.sum(density * g(root[0, 0] * a) * g(root[1, 0] * a + root[1, 1] * b)) / density.sum()
    )
    assert kernel(x, x)[1, 2].item() == pytest.approx(0.25 + integral, abs=2e-5)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_kernel_gradient_is_right_on_the_diagonal_too(activation):
    net, rows = bound(pbnn.BNN(pbnn.MLP([5, 5], activation=activation)), X, Y)
    alpha = torch.linspace(0.5, 2, 7, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda a: Kernel.of(net, a)(rows.x, rows.x), alpha)
