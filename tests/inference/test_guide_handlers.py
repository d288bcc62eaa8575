"""Each guide with Pyro's parameter store, its effect handlers and its reparametrisers."""

from functools import cache, partial

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import Predictive, Trace_ELBO, autoguide
from pyro.infer.reparam import NeuTraReparam

import pbnn
from pbnn._results.guides import ResamplingGuide
from pbnn.inference import AutoDropout, AutoNetworkLaplace
from tests.cases import briefly_fitted, data, fitted, model, quiet_fit
from tests.truths import LINEAR, assert_mean, linear_data, linear_regression

NEW = 2 * data(rows=3, seed=1)[0]


@pytest.fixture(autouse=True)
def _own_parameter_store():
    with pyro.get_param_store().scope():
        pyro.set_rng_seed(0)
        yield


def trained(make, program):
    guide = make(program)
    svi = pyro.infer.SVI(program, guide, pyro.optim.Adam({"lr": 0.1}), Trace_ELBO())
    for _ in range(3):
        svi.step()
    return guide


ENTRIES = {
    "call": lambda guide: poutine.seed(guide, 0)(),
    "median": lambda guide: guide.median(),
    "quantiles": lambda guide: guide.quantiles([0.01, 0.6]),
    "precisions": lambda guide: guide.precisions(),
    "loc": lambda guide: guide.loc,
    "get_posterior": lambda guide: guide.get_posterior().mean,
    "sample_latent": lambda guide: guide.sample_latent(),
    "laplace_approximation": lambda guide: guide.laplace_approximation().quantiles([0.1, 0.5]),
}


@pytest.mark.parametrize(
    ("make", "entry"),
    [(AutoNetworkLaplace, entry) for entry in ENTRIES]
    + [(AutoDropout, entry) for entry in list(ENTRIES)[:5]],
)
def test_a_fresh_guide_reads_a_restored_store(make, entry):
    program, store = model().to_pyro(*data()), pyro.get_param_store()
    expected, state = ENTRIES[entry](trained(make, program)), store.get_state()
    store.clear()
    made_before = make(program)
    store.set_state(state)
    for guide in (made_before, make(program)):
        torch.testing.assert_close(ENTRIES[entry](guide), expected)
    assert not torch.equal(made_before.loc, untrained_weights(make, program))


def untrained_weights(make, program):
    with pyro.get_param_store().scope():
        return make(program).loc


@pytest.mark.parametrize("make", [AutoNetworkLaplace, AutoDropout])
def test_another_models_store_is_named(make):
    trained(make, model().to_pyro(*data()))
    with pytest.raises(pbnn.InputError, match="of another model.*clear_param_store"):
        make(LINEAR.to_pyro(*data())).median()


def test_a_fit_and_its_guide_leave_the_users_trained_guides_alone():
    trained(AutoDropout, model().to_pyro(*data()))
    before = {name: value.clone() for name, value in pyro.get_param_store().items()}
    posterior = quiet_fit(model(), *data(), pbnn.Dropout(rate=0.1, steps=2, engine="pyro"))
    assert not torch.equal(posterior.guide.loc, before["AutoDropout.loc"])
    torch.testing.assert_close(dict(pyro.get_param_store().items()), before)


def test_dropouts_quantiles_are_those_of_its_draws():
    guide, levels = AutoDropout(model().to_pyro(*data()), 0.3), [0.1, 0.5, 0.9]
    with pyro.plate("draws", 2000):
        draws = guide()
    for name, found in guide.quantiles(levels).items():
        torch.testing.assert_close(found, draws[name].quantile(found.new_tensor(levels), 0))


def replayed(program, guide, *rows, guide_rows=()):
    with pyro.plate("draws", 2000, dim=-2):
        drawn = poutine.trace(guide).get_trace(*guide_rows)
        return poutine.trace(poutine.replay(program, drawn)).get_trace(*rows).nodes["f"]["value"]


def conditioned(program, guide, *rows):
    with pyro.plate("draws", 2000, dim=-2):
        return (
            poutine.trace(poutine.condition(program, guide())).get_trace(*rows).nodes["f"]["value"]
        )


def predicted(program, guide, *rows):
    return Predictive(program, guide=guide, num_samples=2000, parallel=True)(*rows)["f"]


@cache
def laplace(kind):
    if kind == "two modes":
        return quiet_fit(model(), *data(rows=20), pbnn.Laplace(modes=2, curvature="kron"))
    return fitted("laplace", kind)


def assert_as_the_fits_functions(posterior, f, X):
    outputs = posterior._approximation.outputs(posterior.to_pyro().encode(X))
    mean = outputs.mean.mean(0).numpy()
    variance = (outputs.variance + outputs.mean**2).mean(0).numpy() - mean**2
    f = f.reshape(-1, *mean.shape).numpy()
    assert_mean(f, mean)
    assert_mean((f - mean) ** 2, variance)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gaussian", "categorical", "poisson", "two modes"])
@pytest.mark.parametrize(
    "run", [replayed, partial(replayed, guide_rows=[NEW]), conditioned, predicted]
)
def test_laplaces_guide_is_linearised_however_it_reaches_the_program(run, kind):
    posterior = laplace(kind)
    assert_as_the_fits_functions(posterior, run(posterior.to_pyro(), posterior.guide, NEW), NEW)


@pytest.mark.parametrize("run", [replayed, predicted])
def test_laplaces_guide_is_linearised_at_the_training_rows(run):
    posterior = laplace("gaussian")
    f = run(posterior.to_pyro(), posterior.guide)
    assert_as_the_fits_functions(posterior, f[..., :3, :], data()[0][:3])


def test_laplaces_guide_is_linearised_in_a_model_of_ones_own():
    posterior, net = laplace("gaussian"), model().to_pyro_module(*data())

    def own():
        with pyro.plate("rows", len(NEW), dim=-1):
            pyro.deterministic("f", net(net.encode(NEW)), event_dim=1)

    assert_as_the_fits_functions(posterior, predicted(own, posterior.guide), NEW)


def test_the_density_of_the_data_is_the_full_networks_under_any_guide():
    program, drawn = model().to_pyro(*data()), poutine.trace(laplace("gaussian").guide).get_trace()
    sites = {name: drawn.nodes[name]["value"] for name in drawn.nodes if name[0] != "_"}
    found = poutine.trace(poutine.replay(program, drawn)).get_trace()
    plain = poutine.trace(poutine.condition(program, sites)).get_trace()
    assert found.log_prob_sum() == plain.log_prob_sum()
    free = poutine.trace(poutine.uncondition(poutine.replay(program, drawn))).get_trace()
    torch.testing.assert_close(free.nodes["y"]["fn"].mean, found.nodes["f"]["value"])


@cache
def guide_named(name):
    """With its program. Those that are trained keep their parameters outside the store."""
    program = model().to_pyro(*data())
    if name in ("AutoNetworkLaplace", "AutoDropout", "its Gaussian"):
        with pyro.get_param_store().scope():
            guide = trained(AutoDropout if name == "AutoDropout" else AutoNetworkLaplace, program)
            return program, guide.laplace_approximation() if name == "its Gaussian" else guide
    if name == "saved svi":
        guide = briefly_fitted("svi")._approximation.guide(program)
        assert isinstance(guide, ResamplingGuide)
        return program, guide
    if name == "messenger":
        method = pbnn.SVI(autoguide.AutoNormalMessenger, steps=2, draws=2, guard=False)
        return program, quiet_fit(model(), *data(), method).guide
    return program, (laplace("gaussian") if name == "laplace" else briefly_fitted(name)).guide


every_guide = pytest.mark.parametrize(
    "name",
    ["AutoNetworkLaplace", "its Gaussian", "AutoDropout", "laplace", "dropout", "svi",
     "saved svi", "messenger"],
)  # fmt: skip


@every_guide
@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.slow
def test_an_intervention_is_honoured(name, parallel):
    program, guide = guide_named(name)
    x, ones = program.encode(NEW), partial(torch.ones, dtype=torch.float64)

    def f_after(**values):
        pyro.set_rng_seed(0)
        acted = poutine.do(program, values)
        draws = Predictive(acted, guide=guide, num_samples=4, parallel=parallel)(NEW)
        return draws["f"].reshape(4, 3), draws["bias_2"].reshape(4, 1)

    f, bias = f_after()
    torch.testing.assert_close(f_after(weight_2=0 * ones(1, 6))[0], bias.expand(4, 3))
    if name == "laplace":  # whose variance cap does not hold for a network that was acted on
        f, bias = f_after(bias_2=ones(1))[0], 1
    torch.testing.assert_close(f_after(bias_2=5 * ones(1))[0], f - bias + 5)
    bias = f_after()[1]
    hidden = {"weight_1": ones(6, 2), "bias_1": ones(6), "weight_2": ones(1, 6)}
    torch.testing.assert_close(f_after(**hidden)[0], 6 * (x.sum(1) + 1).tanh() + bias)
    whole = f_after(**hidden, bias_2=ones(1))[0]
    torch.testing.assert_close(whole, (6 * (x.sum(1) + 1).tanh() + 1).expand(4, 3))


@every_guide
def test_conditioning_under_replay_is_honoured(name):
    program, guide = guide_named(name)
    drawn = poutine.trace(guide).get_trace(NEW)
    given = poutine.condition(program, {"weight_2": torch.zeros(1, 6).double()})
    f = poutine.trace(poutine.replay(given, drawn)).get_trace(NEW).nodes["f"]["value"]
    torch.testing.assert_close(f, drawn.nodes["bias_2"]["value"].expand(3, 1))


@torch.no_grad()
def latent(function, seed=0):
    """The values of some of the program's sites, and the guide's log density."""
    trace = poutine.trace(poutine.seed(function, seed)).get_trace()
    sites = {k: trace.nodes[k]["value"] for k in ("noise_precision", "weight_1", "bias_2")}
    return sites, float(trace.log_prob_sum())


@every_guide
def test_a_guide_under_each_handler(name):
    _, guide = guide_named(name)
    sites, density = latent(guide)
    bias = {"bias_2": torch.tensor([3.0]).double()}
    for handled, factor in [
        (poutine.scale(guide, 0.25), 0.25),
        (poutine.mask(guide, False), 0),
        (poutine.infer_config(guide, lambda _: {"note": 1}), 1),
        (poutine.uncondition(guide), 1),
        (poutine.substitute(guide, {}), 1),
        (poutine.lift(guide, {}), 1),
        (poutine.reparam(guide, {}), 1),
        (poutine.do(guide, bias), 1),
    ]:
        torch.testing.assert_close(latent(handled), (sites, factor * density))
    assert poutine.condition(guide, bias)()["bias_2"] == 3
    first = poutine.trace(poutine.seed(guide, 0)).get_trace()
    torch.testing.assert_close(latent(poutine.replay(guide, first), seed=1)[0], sites)
    assert list(poutine.trace(poutine.block(guide)).get_trace().nodes) == ["_INPUT", "_RETURN"]
    with pyro.plate("draws", 5):
        assert guide()["weight_1"].shape == (5, 6, 2)


@every_guide
@pytest.mark.filterwarnings("error")
def test_scaling_program_and_guide_scales_the_elbo(name):
    program, guide = guide_named(name)
    losses = []
    for factor in (1.0, 0.1):
        pyro.set_rng_seed(0)
        elbo = Trace_ELBO(2, max_plate_nesting=1, vectorize_particles=True)
        with torch.no_grad():
            losses.append(elbo.loss(poutine.scale(program, factor), poutine.scale(guide, factor)))
    assert losses[1] == pytest.approx(0.1 * losses[0])


@pytest.mark.parametrize("make", [AutoNetworkLaplace, AutoDropout])
@pytest.mark.parametrize("handler", [poutine.substitute, poutine.lift])
def test_a_guides_parameters_can_be_replaced(make, handler):
    guide = make(model().to_pyro(*data()))
    loc = torch.full_like(guide.loc, 0.5)
    value = loc if handler is poutine.substitute else dist.Delta(loc, event_dim=1)
    assert handler(guide, {f"{make.__name__}.loc": value})()["bias_2"] == 0.5


def neutra_density(program, guide, z):
    """The model's log density at the standard normal point z, and the sites there."""
    neutra = NeuTraReparam(guide)
    warped = neutra.reparam(program)
    (name,) = (n for n in poutine.trace(warped).get_trace().nodes if n.endswith("_shared_latent"))
    trace = poutine.trace(poutine.condition(warped, {name: z})).get_trace()
    return trace.log_prob_sum(), neutra.transform_sample(z)


@pytest.mark.parametrize("curvature", ["full", "kron"])
def test_neutra_makes_a_gaussian_posterior_standard(curvature):
    X, y = linear_data()
    posterior = pbnn.fit(LINEAR, X, y, pbnn.Laplace(curvature=curvature))
    z = torch.randn(4).double()
    density, _ = neutra_density(posterior.to_pyro(), posterior.guide, z)
    standard = dist.Normal(0.0, 1.0).log_prob(z).sum()
    assert density - standard == pytest.approx(linear_regression(X, y).log_evidence, abs=1e-5)


@pytest.mark.parametrize("make", [autoguide.AutoMultivariateNormal, autoguide.AutoIAFNormal])
def test_neutra_takes_an_svi_guide(make):
    posterior = quiet_fit(model(), *data(), pbnn.SVI(make, steps=4, draws=2, guard=False))
    program, guide, z = posterior.to_pyro(), posterior.guide, torch.randn(31).double()
    density, sites = neutra_density(program, guide, z)
    joint = poutine.trace(poutine.condition(program, sites)).get_trace().log_prob_sum()
    logs = sites["prior_precision"].log().sum() + sites["noise_precision"].log().sum()
    jacobian = torch.autograd.functional.jacobian(guide.get_transform(), z)
    torch.testing.assert_close(density, joint + logs + jacobian.slogdet().logabsdet)


@pytest.mark.slow
def test_pyros_sampler_runs_under_neutra_with_learnt_scales():
    posterior = laplace("gaussian")
    neutra = NeuTraReparam(posterior.guide)
    kernel = pyro.infer.HMC(
        neutra.reparam(posterior.to_pyro()), step_size=0.01, num_steps=2, adapt_step_size=False
    )
    mcmc = pyro.infer.MCMC(kernel, 3, 0, disable_progbar=True)
    mcmc.run()
    z = mcmc.get_samples()["weight_1_shared_latent"]
    assert neutra.transform_sample(z)["weight_1"].shape == (3, 6, 2)


@pytest.mark.parametrize("name", ["AutoNetworkLaplace", "dropout", "svi", "saved svi", "messenger"])
def test_neutra_is_told_which_guide_to_use(name):
    program, guide = guide_named(name)
    with pytest.raises(pbnn.InputError, match="NeuTraReparam needs. Use.*AutoMultivariateNormal"):
        NeuTraReparam(guide).reparam(program)()


@pytest.mark.parametrize("name", ["laplace", "dropout", "svi", "saved svi"])
def test_a_fits_guide_leaves_the_store_empty(name):
    program, guide = guide_named(name)
    assert Predictive(program, guide=guide, num_samples=2)(NEW)["f"].isfinite().all()
    assert guide.median()["bias_1"].shape == guide.quantiles([0.2])["bias_1"].shape[1:] == (6,)
    assert not pyro.get_param_store().keys()
