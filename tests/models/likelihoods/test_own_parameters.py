"""Parameters of a user's likelihood that are learnt, but the same for every row."""

from functools import cache

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from scipy import special, stats

import pbnn
from tests.cases import quiet_fit
from tests.truths import assert_mean

ROWS, SHAPE = 200, 8.0

pytestmark = pytest.mark.usefixtures("short_sghmc")


class Gamma(pbnn.Likelihood):
    outputs = 1
    parameters = {"shape": dist.Gamma(2.0, 0.5)}

    def distribution(self, f, shape):
        return dist.Gamma(shape, shape / f[..., 0].exp())


def own(parameters, distribution, outputs=1):
    members = {"outputs": outputs, "parameters": parameters}
    return type("Own", (pbnn.Likelihood,), members | {"distribution": staticmethod(distribution)})()


def linear(likelihood, scale=2.0):
    prior = pbnn.Prior(weight=scale, bias=scale)
    return pbnn.BNN(pbnn.MLP(()), likelihood, prior, standardize=False)


def gamma_data():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, ROWS)
    return x, rng.gamma(SHAPE, np.exp(1 + 0.6 * x) / SHAPE)


@cache
def exact_shape():
    """The posterior's mean and standard deviation, summed over a grid."""
    x, y = gamma_data()
    slope, bias = np.meshgrid(np.linspace(0.45, 0.75, 31), np.linspace(0.85, 1.15, 31))
    ratios = y / np.exp(bias.reshape(-1, 1) + slope.reshape(-1, 1) * x)
    k = np.linspace(4, 14, 201)[:, None]
    log_joint = k * (np.log(ratios) - ratios).sum(1) + ROWS * (k * np.log(k) - special.gammaln(k))
    log_joint += stats.gamma.logpdf(k, 2, scale=2) - (slope**2 + bias**2).ravel() / 8
    shares = special.softmax(log_joint).sum(1)
    mean = shares @ k[:, 0]
    return mean, (shares @ (k[:, 0] - mean) ** 2) ** 0.5


METHODS = {
    "laplace": pbnn.Laplace(),
    "laplace in Pyro": pbnn.Laplace(engine="pyro"),
    "dropout": pbnn.Dropout(rate=0.001, steps=250, lr=0.05, draws=50),
    "dropout in Pyro": pbnn.Dropout(rate=0.001, steps=250, lr=0.05, draws=50, engine="pyro"),
    "svi": pbnn.SVI(steps=200, lr=0.05, draws=100),
    "hmc": pbnn.HMC(draws=120, warmup=50, chains=1, steps=4),
    "sghmc": pbnn.SGHMC(draws=120, warmup=30, chains=1),
}


@cache
def fitted(method):
    return quiet_fit(linear(Gamma()), *gamma_data(), METHODS[method])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_every_method_learns_it(method):
    posterior, (mean, sd), (x, _) = fitted(method), exact_shape(), gamma_data()
    assert abs(posterior.hyperparameters["shape"] - mean) < sd
    predictive = posterior.predict(x)
    assert np.median(predictive.mean / predictive.aleatoric_std) ** 2 == pytest.approx(mean, abs=sd)
    if "hmc" in method:
        draws = np.asarray(posterior.to_arviz().posterior["shape"][0])
        assert_mean(np.column_stack([draws, (draws - mean) ** 2]), [mean, sd**2])


PRIORS = {
    "positive": dist.LogNormal(0.0, 1.0),
    "real": dist.Normal(1.0, 3.0),
    "far from zero": dist.Normal(1000.0, 20.0),
    "bounded": dist.Uniform(2.0, 30.0),
    "vector": dist.HalfNormal(torch.tensor([1.0, 5.0])),
    "simplex": dist.Dirichlet(torch.tensor([2.0, 3.0, 4.0])),
}


@pytest.mark.parametrize("prior", PRIORS)
def test_the_density_that_methods_use_is_the_programs(prior):
    def distribution(f, p):
        return dist.Normal(f[..., 0] + p.reshape(*f.shape[:-1], -1)[..., 0], 1.0)

    program = linear(own({"p": PRIORS[prior]}, distribution)).to_pyro(*gamma_data())
    model, parameters = program.model, program.model.likelihood.parameters
    logs = torch.linspace(-0.7, 0.4, len(parameters), dtype=torch.float64)
    position = torch.tensor([0.3, -0.2]).double(), model.prior.precisions.value, logs.exp()
    sites = model.site_values(*position)
    trace = poutine.trace(poutine.condition(program, sites)).get_trace()
    torch.testing.assert_close(model.log_joint(program.rows, *position), trace.log_prob_sum())
    torch.testing.assert_close(model.from_sites(sites), position)

    def free_entries(logs):
        return parameters.sites(logs.exp())["p"][: len(logs)]

    slopes = torch.autograd.functional.jacobian(free_entries, logs)
    torch.testing.assert_close(parameters.log_jacobian(logs.exp()), slopes.slogdet()[1])


@pytest.mark.parametrize(
    ("prior", "truth"),
    [(dist.Normal(0.0, 100.0), -40.0), (dist.Normal(1000.0, 20.0), 1030.0)],
    ids=["vague", "far from zero"],
)
def test_a_real_parameter_reaches_its_closed_form(prior, truth):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=40), rng.normal(truth, 5, 40)
    shifted = own({"shift": prior}, lambda f, shift: dist.Normal(f[..., 0] + shift, 5.0))
    found = pbnn.fit(linear(shifted, 1e-3), x, y, pbnn.Laplace()).hyperparameters["shift"]
    precision = 40 / 25 + prior.scale.item() ** -2
    expected = (y.sum() / 25 + prior.loc.item() / prior.scale.item() ** 2) / precision
    assert found == pytest.approx(expected, abs=0.25 * precision**-0.5)


@pytest.mark.parametrize(
    ("prior", "link"),
    [
        (dist.LogNormal(-4.0, 30.0), lambda s: s),
        (dist.Normal(-2.0, 30.0), torch.exp),
        (dist.Normal(5.0, 60.0), lambda s: (-s / 2).exp()),
    ],
    ids=["sd", "log sd", "log precision"],
)
def test_laplace_finds_the_evidences_maximum_however_a_scale_is_written(prior, link):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 20))
    y = 0.01 * (X @ rng.normal(size=20) + rng.normal(size=30))
    noises, gram = np.geomspace(0.003, 0.03, 400), 1e-4 * (X @ X.T + 1)
    evidence = [stats.multivariate_normal.logpdf(y, cov=gram + s**2 * np.eye(30)) for s in noises]
    likelihood = own({"s": prior}, lambda f, s: dist.Normal(f[..., 0], link(s)))
    weights = pbnn.Prior(weight=0.01, bias=0.01, fan_in=False)
    bnn = pbnn.BNN(pbnn.MLP(()), likelihood, weights, standardize=False)
    found = link(torch.tensor(pbnn.fit(bnn, X, y, pbnn.Laplace()).hyperparameters["s"]))
    assert float(found) == pytest.approx(noises[np.argmax(evidence)], rel=0.04)


@pytest.mark.parametrize(
    ("prior", "start"),
    [
        (dist.Gamma(1e-3, 1e-3), 1.0),
        (dist.Gamma(1.0, 1e-6), 1e6),
        (dist.HalfCauchy(5.0), 5.0),
        (dist.Normal(1000.0, 0.1), 1000.0),
        (dist.Normal(0.0, 1e4), 0.0),
        (dist.Uniform(2.0, 30.0), 16.0),
    ],
    ids=str,
)
def test_a_search_starts_at_the_unconstrained_mode(prior, start):
    likelihood = own({"p": prior}, lambda f, p: dist.Normal(f[..., 0] + p, 1.0))
    parameters = linear(likelihood).to_pyro(*gamma_data()).model.likelihood.parameters
    assert parameters.named(parameters.value)["p"] == pytest.approx(start, rel=0.01)


def test_a_vector_of_one_stays_a_vector_when_it_is_fixed():
    prior, (x, y) = dist.HalfNormal(torch.ones(1)), gamma_data()
    bnn = linear(own({"s": prior}, lambda f, s: dist.Normal(f, s).to_event(1)))
    values = pbnn.sample_prior(bnn, x, y, draws=5).hyperparameters
    assert pbnn.sample_prior(bnn.fix(values), x, y, draws=5).hyperparameters == values


def test_censoring_needs_the_cdfs_slope_in_a_learnt_parameter():
    x, y = gamma_data()
    with pytest.raises(pbnn.InputError, match="once in any learnt parameter"):
        pbnn.fit(linear(Gamma()), x, y.clip(max=5), pbnn.SVI(), censored=1 * (y > 5))


@pytest.mark.slow
def test_a_vector_serves_several_targets():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=300), rng.normal(0, [0.2, 3.0], (300, 2))
    likelihood = own(
        {"scale": dist.HalfNormal(5.0).expand([2]), "gain": 50},
        lambda f, scale, gain: dist.Normal(gain[..., None] / 50 * f, scale).to_event(1),
        outputs=2,
    )
    posterior = pbnn.fit(linear(likelihood), x, y, pbnn.Laplace())
    assert posterior.hyperparameters["gain"] == 50
    np.testing.assert_allclose(posterior.hyperparameters["scale"], y.std(0), rtol=0.05)
    np.testing.assert_allclose(posterior.predict(x[:3]).std, [y.std(0)] * 3, rtol=0.05)


@pytest.mark.slow
def test_it_can_be_fixed_saved_and_drawn_from_its_prior(tmp_path):
    posterior, (x, y) = fitted("laplace"), gamma_data()
    frame = posterior.predict(x[:3]).to_frame()
    fixed = posterior.model.fix(posterior.hyperparameters)
    assert list(fixed.to_pyro(x, y).model.likelihood.parameters.priors()) == []
    assert isinstance(Gamma.parameters["shape"], dist.Gamma)
    again = pbnn.fit(fixed, x, y, pbnn.Laplace())
    assert again.log_evidence == pytest.approx(posterior.log_evidence, abs=1e-4)

    posterior.save(path := tmp_path / "fit.pbnn")
    assert pbnn.load(path, likelihood=Gamma()).predict(x[:3]).to_frame().equals(frame)
    for parameters in ({"shape": 1.0}, {"shape": dist.Gamma(3.0, 0.5)}):
        with pytest.raises(pbnn.InputError, match="not the likelihood that was fitted"):
            pbnn.load(path, likelihood=type("Other", (Gamma,), {"parameters": parameters})())

    exported = pbnn.sample_prior(linear(Gamma()), x[:5], y[:5], draws=300).to_arviz(weights=True)
    assert_mean(shapes := np.asarray(exported.posterior["shape"][0]), 4.0)
    adopted = pbnn.Posterior.from_draws(linear(Gamma()), x[:5], y[:5], exported)
    assert adopted.hyperparameters["shape"] == pytest.approx(np.sort(shapes)[len(shapes) // 2])


def test_outside_draws_must_lie_in_its_support():
    draws = {"weight_1": np.zeros((1, 9, 1, 1)), "bias_1": np.zeros((1, 9, 1))}
    with pytest.raises(pbnn.InputError, match="'shape'.*rules out"):
        pbnn.Posterior.from_draws(
            linear(Gamma()), *gamma_data(), draws | {"shape": -np.ones((1, 9, 1))}
        )


def normal(f, p):
    return dist.Normal(f[..., 0], p)


@pytest.mark.parametrize(
    ("likelihood", "message"),
    [
        (own(["p"], normal), "parameters must map names to priors"),
        (own({"p": "gamma"}, normal), r"parameters\['p'\] must be a prior"),
        (own({"p": dist.Poisson(2.0)}, normal), r"parameters\['p'\] must be a prior"),
        (own({"p": torch.distributions.Gamma(1, 1)}, normal), "from pyro.distributions"),
        (own({"q": 1.0}, normal), r"needs distribution\(self, f, q\)"),
        (own({"p": 1.0}, lambda f, p: dist.Normal(f, p).to_event(1)), r"name\[..., None\]"),
        (own({"p": 0}, normal), "near zero and p=0.0"),
        (own({"row": 1.0}, lambda f, row: normal(f, row)), "already has a 'row'"),
        (own({"bias_1": 1.0}, lambda f, bias_1: normal(f, bias_1)), "already has a 'bias_1'"),
    ],
    ids=[
        "list",
        "text",
        "discrete",
        "torch",
        "argument",
        "broadcast",
        "start",
        "dimension",
        "site",
    ],
)
def test_mistakes_are_named_before_any_work(likelihood, message):
    with pytest.raises(pbnn.InputError, match=message):
        pbnn.fit(linear(likelihood), *gamma_data(), pbnn.NUTS(draws=10**5))
