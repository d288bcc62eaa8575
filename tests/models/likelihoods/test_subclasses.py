"""What a user's class takes from `Likelihood` or from a built-in one, and what it does not."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

import pbnn
from pbnn.models.likelihoods.bound import BoundLikelihood
from tests.cases import BRIEF, LIKELIHOODS, data, quiet_fit

WIDE = pbnn.Prior(weight=3.0, bias=3.0)


def fit(likelihood, X, y, **options):
    return pbnn.fit(pbnn.BNN(pbnn.MLP(()), likelihood, **options), X, y, pbnn.Laplace())


def test_a_likelihood_has_five_members():
    names = {*vars(pbnn.Likelihood), *pbnn.Likelihood.__annotations__} - {"_abc_impl"}
    expected = {"outputs", "target_kind", "parameters", "distribution", "information"}
    assert {name for name in names if not name.startswith("__")} == expected


def test_no_attribute_of_a_users_collides():
    class Plain(pbnn.Likelihood):
        outputs = 1

        def distribution(self, f):
            return dist.Normal(f[..., 0], 0.1)

    taken = {*dir(BoundLikelihood), "beta", "given", "bind", "noise"} - {*dir(Plain)}
    crowded, (X, y) = type("Crowded", (Plain,), dict.fromkeys(taken, 3)), data()
    found, expected = (fit(one(), X, y, transform="log").predict(X[:3]) for one in (crowded, Plain))
    assert "nodes" in taken and found.to_frame().equals(expected.to_frame())


def test_the_information_of_classes_is_their_covariance():
    information = pbnn.Categorical().information(torch.zeros(1, 3))
    np.testing.assert_allclose(information[0], np.eye(3) / 3 - 1 / 9, rtol=1e-6)


@pytest.mark.parametrize(
    "likelihood",
    [
        pbnn.Gaussian(0.5),
        pbnn.StudentT(noise=2.0),
        pbnn.Poisson(),
        pbnn.NegativeBinomial(0.5),
        pbnn.Heteroscedastic(),
        pbnn.Categorical(),
    ],
    ids=repr,
)
def test_outside_a_fit_the_information_is_that_of_the_distribution(likelihood):
    f = torch.tensor([[0.3, -0.5]], dtype=torch.float64).repeat(50, 1)
    found = likelihood.information(f)[0]
    general = pbnn.Likelihood.information(likelihood, f).mean(0)  # may be simulated, to 1%
    np.testing.assert_allclose(found if found.ndim > 1 else found.diag(), general, atol=0.015)


def test_outside_a_fit_a_learnt_scale_is_unknown():
    with pytest.raises(pbnn.InputError, match="until a fit has learnt"):
        pbnn.Gaussian().distribution(torch.zeros(2, 1))


@pytest.mark.parametrize("name", ["categorical", "bernoulli", "poisson"])
def test_an_information_of_ones_own_is_laplaces_curvature(name):
    class Firm(type(LIKELIHOODS[name])):
        def information(self, f):
            return 4 * super().information(f)

    X, y = data(name)
    firm, plain = (
        fit(one, X, y, prior=WIDE).guide.get_posterior().precision_matrix.trace()
        for one in (Firm(), LIKELIHOODS[name])
    )
    width = 3 if name == "categorical" else 1
    of_prior = width * (2 * 2 + 1) / 9  # two weights, whose fan-in is two, and a bias
    assert float(firm - of_prior) == pytest.approx(4 * float(plain - of_prior), rel=1e-4)


def test_the_compiled_sampler_takes_a_dense_information():
    class Dense(pbnn.Poisson):
        def information(self, f):
            return torch.diag_embed(super().information(f))

    X, y = data("poisson")
    found, expected = (
        quiet_fit(pbnn.BNN(pbnn.MLP([3]), one), X, y, BRIEF["nuts"]).predict(X).mean
        for one in (Dense(), pbnn.Poisson())
    )
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("name", ["gaussian", "heteroscedastic", "negative-binomial", "ordinal"])
def test_a_subclass_can_build_on_its_parents_distribution(name):
    class Same(type(LIKELIHOODS[name])):
        def distribution(self, f):
            return super().distribution(f)

    (X, y), parent = data(name), LIKELIHOODS[name]
    child = Same(parent.order) if name == "ordinal" else Same()
    found, expected = (
        pbnn.sample_prior(pbnn.BNN(pbnn.MLP([3]), one), X, y, draws=20) for one in (child, parent)
    )
    np.testing.assert_allclose(found.predict(X).log_prob(y), expected.predict(X).log_prob(y))
    np.testing.assert_allclose(found.sample_functions(X), expected.sample_functions(X))


def test_a_subclass_adds_parameters_to_its_parents_and_keeps_its_units():
    class Scaled(pbnn.NegativeBinomial):
        parameters = {"gain": dist.LogNormal(0.0, 1e-3)}

        def distribution(self, f, gain):
            return super().distribution(f + gain[..., None].log())

        def information(self, f):
            return pbnn.NegativeBinomial(0.3).information(f + 1.5)

    X, y = data("negative-binomial")
    child, parent = (  # the guard shrinks only what it knows to be a log rate
        pbnn.fit(pbnn.BNN(pbnn.MLP(()), one(), WIDE), X, y, pbnn.Laplace(guard=False))
        for one in (Scaled, pbnn.NegativeBinomial)
    )
    assert child.hyperparameters == pytest.approx(parent.hyperparameters | {"gain": 1}, rel=0.1)
    found, expected = (one.sample_functions(X, 500).mean(0) for one in (child, parent))
    np.testing.assert_allclose(found, expected, atol=0.02)
    fixed = child.model.fix({"gain": 2.0}).fix({"noise": 0.1})
    found = pbnn.sample_prior(fixed, X, y, draws=3).hyperparameters
    assert (found["gain"], found["noise"]) == pytest.approx((2.0, 0.1))


@pytest.mark.parametrize(
    ("name", "message"), [("noise", "inherits the parameter 'noise'"), ("df", "needs distribution")]
)
def test_parameters_that_a_subclass_would_ignore_are_refused(name, message):
    with pytest.raises(pbnn.InputError, match=message):
        fit(type("Child", (pbnn.Gaussian,), {"parameters": {name: 3.0}})(), *data())


@pytest.mark.slow
def test_a_mean_under_the_log_depends_on_the_tails_and_not_on_the_parent():
    class Light(pbnn.StudentT):
        def distribution(self, f, noise):
            return dist.Normal(f, noise).to_event(1)

    class Heavy(pbnn.Gaussian):
        def distribution(self, f, noise):
            return dist.StudentT(4.0, f, noise).to_event(1)

    X, y = data()
    light, plain, heavy = (
        fit(one, X, y, transform="log").predict(X[:3])
        for one in (Light(), pbnn.Gaussian(), Heavy())
    )
    np.testing.assert_allclose(light.mean, plain.mean, rtol=0.01)
    assert (heavy.mean > heavy.median).all() and np.isfinite(heavy.std).all()


def test_a_subclass_with_another_distribution_inherits_no_shortcut():
    class Pointed(pbnn.Gaussian):
        def distribution(self, f, noise):
            return dist.Laplace(f, noise).to_event(1)

    X, y = data()
    bnn = pbnn.BNN(pbnn.MLP(()), Pointed(0.5))
    posterior = quiet_fit(bnn, X, y, pbnn.HMC(draws=5, warmup=5, chains=1, steps=2))
    each = stats.laplace(posterior.sample_functions(X, 5), 0.5 * y.std())
    np.testing.assert_allclose(posterior.predict(X).log_prob(y), np.log(each.pdf(y).mean(0)))
    with pytest.raises(pbnn.InputError, match="has no compiled kernel"):
        pbnn.fit(bnn, X, y, pbnn.NUTS(engine="compiled"))
