"""Likelihoods written outside the package."""

import pickle
from functools import cache

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import special, stats

import pbnn
from pbnn.sklearn import BNNClassifier, BNNRegressor
from tests.cases import BRIEF, data, expects_misfit, quiet_fit
from tests.truths import assert_mean


class Gamma(pbnn.Likelihood):
    outputs = 2

    def distribution(self, f):
        mean, shape = f.exp().unbind(-1)
        return dist.Gamma(shape, shape / mean)


def own(distribution, outputs=1, target_kind="real"):
    members = {"outputs": outputs, "target_kind": target_kind}
    return type("Own", (pbnn.Likelihood,), members | {"distribution": staticmethod(distribution)})()


def gamma_data(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, rows)
    return x, rng.gamma(8.0, np.exp(1 + 0.6 * x) / 8.0)


LINEAR = pbnn.BNN(pbnn.MLP(()), Gamma(), pbnn.Prior(weight=2.0, bias=2.0), standardize=False)
METHODS = {
    "laplace": pbnn.Laplace(),
    "dropout": pbnn.Dropout(rate=0.01, steps=120, lr=0.05, draws=100),
    "svi": pbnn.SVI(steps=150, lr=0.05, draws=100),
    "nuts": pbnn.NUTS(draws=120, warmup=60, chains=1, max_depth=4),
    "hmc": pbnn.HMC(draws=100, warmup=40, chains=1, steps=4),
}


@cache
def fitted(method):
    return quiet_fit(LINEAR, *gamma_data(300), METHODS[method])


@pytest.mark.parametrize("method", ["laplace", "nuts"])
@pytest.mark.slow
def test_gamma_recovers_its_truth(method):
    x = np.array([-1.5, 0.0, 1.5])
    f = fitted(method).sample_functions(x, 120)
    truth = np.column_stack([1 + 0.6 * x, np.full(3, np.log(8.0))])
    assert (np.abs(f.mean(0) - truth) < 4 * f.std(0)).all()
    # The standard errors of a Gamma regression's log mean and log shape.
    expected = np.array([1 / 8, 1 / (8 * (8 * special.polygamma(1, 8) - 1))]) ** 0.5 / 300**0.5
    np.testing.assert_allclose(f.std(0)[1], expected, rtol=0.35)


@pytest.mark.slow
def test_gamma_recovers_a_curve_with_hidden_units():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 400)
    mean = 3 + 2 * np.sin(2 * x)
    bnn = pbnn.BNN(pbnn.MLP([6]), Gamma())
    predictive = pbnn.fit(bnn, x, rng.gamma(20, mean / 20), pbnn.Laplace()).predict(x)
    assert np.abs((predictive.mean - mean) / predictive.epistemic_std).mean() < 2
    assert np.median(predictive.aleatoric_std / mean) == pytest.approx(20**-0.5, rel=0.15)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_the_whole_workflow(method, tmp_path):
    posterior, (x, y) = fitted(method), gamma_data(40, seed=1)
    predictive = posterior.predict(x)
    scores, best = predictive.score(y), stats.gamma.logpdf(y, 8, scale=np.exp(1 + 0.6 * x) / 8)
    assert scores["log_likelihood"] > best.mean() - 0.15 and scores["coverage"] > 0.75
    assert (predictive.interval(0.999)[0] > 0).all()
    assert posterior.to_arviz().log_likelihood["y"].shape[-1] == 300

    posterior.save(tmp_path / "fit.pbnn")
    loaded = pbnn.load(tmp_path / "fit.pbnn", likelihood=Gamma())
    for again in (loaded, pickle.loads(pickle.dumps(posterior))):
        assert again.predict(x[:3]).to_frame().equals(posterior.predict(x[:3]).to_frame())


@pytest.mark.slow
def test_predictions_are_those_of_the_mixture_of_gammas():
    posterior, (x, y) = fitted("nuts"), gamma_data(3, seed=2)
    mean, shape = np.exp(posterior.sample_functions(x, 120)).transpose(2, 0, 1)
    each, predictive = stats.gamma(shape, scale=mean / shape), posterior.predict(x)
    np.testing.assert_allclose(predictive.log_prob(y), np.log(each.pdf(y).mean(0)))
    np.testing.assert_allclose(predictive.cdf(y), each.cdf(y).mean(0))
    np.testing.assert_allclose(each.cdf(predictive.quantile(0.1)).mean(0), 0.1)
    np.testing.assert_allclose(predictive.std**2, mean.var(0) + each.var().mean(0))
    draws = predictive.sample(20_000)
    assert_mean(draws, predictive.mean)
    crps = (np.abs(draws - y) - np.abs(draws - np.roll(draws, 1, 0)) / 2).mean(1)
    assert predictive.score(y)["crps"] == pytest.approx(crps.mean(), rel=0.03)


@pytest.mark.slow
@expects_misfit
def test_it_works_in_comparisons_estimators_and_plots():
    x, y = gamma_data(60)
    assert pbnn.cross_validate(LINEAR, x, y, pbnn.Laplace(), folds=2)["coverage"].mean() > 0.75
    plain = pbnn.fit(pbnn.BNN(pbnn.MLP(())), *gamma_data(300), pbnn.Laplace())
    assert pbnn.compare({"gaussian": plain, "gamma": fitted("laplace")}).index[0] == "gamma"
    assert BNNRegressor(LINEAR, pbnn.Laplace()).fit(x[:, None], y).score(x[:, None], y) > 0.5
    assert pbnn.plot.bands(fitted("laplace")).collections
    assert np.isfinite(pbnn.sample_prior(LINEAR, x, y, draws=20).sample_functions(x, 5)).all()


def test_curvature_is_the_fisher_information():
    f = torch.tensor([[0.3, 1.0], [-2.0, 3.0]], dtype=torch.float64)
    shape = f[:, 1].exp().numpy()
    exact = [np.diag([k, k * (k * special.polygamma(1, k) - 1)]) for k in shape]
    np.testing.assert_allclose(Gamma().information(f), exact, rtol=1e-4, atol=1e-4)

    # torch knows no divergence between these, so it is simulated, from 4,096 scores a row.
    student = own(lambda f: dist.StudentT(4.0, f[..., 0], 0.5))
    assert_mean(student.information(torch.zeros(40, 1, dtype=torch.float64)), 5 / 7 / 0.25)


@pytest.mark.parametrize(
    ("name", "copy", "built_in"),
    [
        ("gaussian", own(lambda f: dist.Normal(f[..., 0], 0.5)), pbnn.Gaussian(0.5)),
        ("two-targets", own(lambda f: dist.Normal(f, 0.5).to_event(1), 2), pbnn.Gaussian(0.5)),
        ("poisson", own(lambda f: dist.Poisson(f[..., 0].exp()), 1, "count"), pbnn.Poisson()),
        ("categorical", own(lambda f: dist.Categorical(logits=f), 3, "class"), pbnn.Categorical()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@expects_misfit
def test_a_copy_of_a_built_in_likelihood_gives_its_results(name, copy, built_in):
    X, y = data(name)
    first, second = (
        pbnn.fit(pbnn.BNN(pbnn.MLP(()), one, LINEAR.prior, standardize=False), X, y, pbnn.Laplace())
        for one in (copy, built_in)
    )
    assert first.log_evidence == pytest.approx(second.log_evidence, abs=1e-3)
    found, expected = (one.predict(X).score(y) for one in (first, second))
    # A count on the very edge of its interval can fall on either side of a simulated one.
    assert found.pop("coverage", 0) == pytest.approx(expected.pop("coverage", 0), abs=2 / len(y))
    assert found == pytest.approx(expected, rel=0.01)


def test_own_classes_work_in_the_classifier():
    X, y = data("bernoulli")
    probit = own(lambda f: dist.Bernoulli(torch.special.ndtr(f[..., 0] / 3)), 1, "class")
    estimator = BNNClassifier(pbnn.BNN(pbnn.MLP(()), probit), pbnn.Laplace()).fit(X, y)
    assert list(estimator.classes_) == ["no", "yes"] and estimator.score(X, y) > 0.8


def test_a_distribution_with_no_mean_says_so():
    bnn = pbnn.BNN(pbnn.MLP(()), own(lambda f: dist.Cauchy(f[..., 0], 0.5)))
    X, y = data()
    predictive = pbnn.fit(bnn, X, y - 10, pbnn.Laplace()).predict(X[:3])
    with pytest.warns(pbnn.InputWarning, match="no finite mean"):
        np.testing.assert_allclose(predictive.mean, predictive.quantile(0.5), atol=0.01)


@pytest.mark.parametrize(
    ("likelihood", "message"),
    [
        (own(lambda f: dist.Normal(f, 1.0)), r"batch shape \(3, 1\).*f\[..., 0\]"),
        (own(lambda f: dist.Normal(f[:, 0], 1.0)), r"for f of shape \(2, 3, 1\)"),
        (own(lambda f: dist.Normal(f, 1.0).to_event(1), 2), "y has 1 column"),
        (own(lambda f: torch.distributions.Normal(f[..., 0], 1.0)), "pyro.distributions"),
        (own(lambda f: dist.Normal(f[..., 1], 1.0)), "fails.*IndexError"),
        (own(lambda f: dist.Normal(f[..., 0], 1.0), None), "outputs must be a whole number"),
        (own(lambda f: dist.Beta(f[..., 0].exp(), 1.0)), "y, row 0: .* outside the support"),
        (own(lambda f: dist.Gumbel(f[..., 0] + 1e4, 1.0)), "y, row 0: .* has no density"),
        (own(lambda f: dist.Normal(f[..., 0], pyro.param("s", torch.ones(())))), "site, 's'"),
    ],
    ids=["batch", "leading", "event", "torch", "raises", "outputs", "support", "overflow", "param"],
)
def test_mistakes_are_named_before_any_work(likelihood, message):
    with pytest.raises(pbnn.InputError, match=message):
        pbnn.fit(pbnn.BNN(pbnn.MLP([3]), likelihood), *data(), pbnn.NUTS(draws=10**5))


@pytest.mark.parametrize("outputs", [2, 4])
def test_a_distribution_over_other_classes_is_refused(outputs):
    likelihood = own(lambda f: dist.Categorical(logits=f), outputs, "class")
    with pytest.raises(pbnn.InputError, match="y has 3 classes.*0 to 2"):
        pbnn.BNN(likelihood=likelihood).to_pyro(*data("categorical"))


def test_a_mixture_has_no_probability_below_its_support():
    def mixture(f):
        return dist.MixtureSameFamily(dist.Categorical(logits=0 * f), dist.LogNormal(f, 1.0))

    prior = pbnn.sample_prior(pbnn.BNN(likelihood=own(mixture, 2)), *gamma_data(9), draws=5)
    assert prior.predict([0.0]).cdf(-1.0) == 0


def test_the_gp_refuses_it():
    with pytest.raises(pbnn.InputError, match=r"GPLimit cannot take Gamma\(\)"):
        pbnn.fit(LINEAR, *gamma_data(20), BRIEF["gp"])


def test_loading_asks_for_the_same_likelihood(tmp_path):
    fitted("laplace").save(path := tmp_path / "fit.pbnn")
    with pytest.raises(pbnn.InputError, match=r"likelihood=Gamma\(\)"):
        pbnn.load(path)
    other = own(lambda f: dist.LogNormal(f[..., 0], f[..., 1].exp()), 2)
    with pytest.raises(pbnn.InputError, match="not the likelihood that was fitted"):
        pbnn.load(path, likelihood=other)
