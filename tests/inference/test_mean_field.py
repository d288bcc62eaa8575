"""SVI's short cuts give the fit that Pyro's own ELBO and draws give."""

from dataclasses import replace

import pytest
import torch
from pyro.infer import autoguide

import pbnn
from tests.cases import LIKELIHOODS, SIZED, data, model, qualified, quiet_fit, sized_data
from tests.models.likelihoods.test_own_parameters import Gamma, gamma_data, linear

SHORT = pbnn.SVI(steps=5, draws=3, batch_size=20, lr=0.05, guard=False)

pytestmark = pytest.mark.filterwarnings("ignore::pbnn.ConvergenceWarning")


def assert_as_through_pyro(bnn, X, y, method=SHORT, **given):
    subclass = type("Subclass", (method.guide,), {})  # which gets no short cut
    fast, plain = (
        quiet_fit(bnn, X, y, one, **given) for one in (method, replace(method, guide=subclass))
    )
    for part in ("weights", "alpha", "beta"):
        torch.testing.assert_close(*(getattr(one._approximation, part) for one in (fast, plain)))
    torch.testing.assert_close(*(one.guide.quantiles([0.1, 0.5]) for one in (fast, plain)))
    assert fast.diagnostics().details == pytest.approx(plain.diagnostics().details)
    return fast.diagnostics().details


@pytest.mark.filterwarnings("ignore:.*not measured")
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_with_every_likelihood_and_qualifier(likelihood):
    X, y, given = qualified(likelihood)
    assert_as_through_pyro(model(likelihood), X, y, **given)


@pytest.mark.filterwarnings("ignore::pbnn.InputWarning")
@pytest.mark.parametrize("likelihood", SIZED)
def test_with_exposure_and_trials(likelihood):
    assert_as_through_pyro(pbnn.BNN(pbnn.MLP([4]), SIZED[likelihood]), *sized_data(likelihood))


def test_with_a_module_and_fixed_scales():
    module = torch.nn.Sequential(torch.nn.Linear(2, 9), torch.nn.Tanh(), torch.nn.Linear(9, 1))
    bnn = pbnn.BNN(module, pbnn.Gaussian(0.3), pbnn.Prior(weight=1.0, bias=1.0), standardize=True)
    assert_as_through_pyro(bnn, *data())


def test_with_a_parameter_of_ones_own():
    assert_as_through_pyro(linear(Gamma()), *gamma_data())


@pytest.mark.slow
def test_under_tempering_and_in_the_trend_of_the_loss():
    details = assert_as_through_pyro(pbnn.BNN(), *data(), pbnn.SVI(steps=100, draws=3, lr=0.04))
    assert details["kl_weight"] < 1 and details["late_fall_per_row"] != 0


@pytest.mark.parametrize(
    "guide",
    [
        autoguide.AutoDiagonalNormal,
        autoguide.AutoLowRankMultivariateNormal,
        autoguide.AutoMultivariateNormal,
    ],
)
def test_the_draws_of_a_joint_gaussian(guide):
    assert_as_through_pyro(model(), *data(), replace(SHORT, guide=guide))
