"""The network under Pyro's effect handlers, beside the same model written in plain Pyro."""

from contextlib import ExitStack
from functools import partial

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import Trace_ELBO, autoguide, reparam

import pbnn
from tests.truths import BIAS, LINEAR, NOISE, WEIGHT, linear_data, linear_regression

X, Y = linear_data(12)
x, y = torch.tensor(X), torch.tensor(Y)
EVEN, WEIGHTS = torch.arange(12) % 2 == 0, torch.linspace(0.5, 3, 12).double()
SET = {"bias_1": torch.tensor([2.0]).double()}


@pytest.fixture(autouse=True)
def _own_parameter_store():
    with pyro.get_param_store().scope():
        yield


def plain_network():
    """Draws its weights here, at the top of the model, and returns their function."""
    weight = pyro.sample("weight_1", dist.Normal(x.new_zeros(1, 3), WEIGHT).to_event(2))
    bias = pyro.sample("bias_1", dist.Normal(x.new_zeros(1), BIAS).to_event(1))
    return lambda x: ((x * weight[..., 0, :]).sum(-1) + bias[..., 0])[..., None]


def pair(body):
    """The model `body(network)`, with pbnn's network and with the plain one."""
    net = LINEAR.to_pyro_module(X, Y)
    return partial(body, net), lambda: body(plain_network())


def regression(net, *blocks, **plate):
    """Each block is a function that makes a handler, and None stands for the rows' plate."""
    with ExitStack() as stack:
        rows = slice(None)
        for block in blocks or [None]:
            if block is None:
                rows = stack.enter_context(pyro.plate("rows", len(x), dim=-1, **plate))
            else:
                stack.enter_context(block())
        return pyro.sample("y", dist.Normal(net(x[rows])[..., 0], NOISE), obs=y[rows])


def mask(value):
    return partial(poutine.mask, mask=value)


def scale(value):
    return partial(poutine.scale, scale=value)


def nested(net):
    outer = pyro.plate("sites", 3, dim=-2, subsample=torch.tensor([0, 2]))
    with outer as sites, pyro.plate("rows", 4, dim=-1), poutine.mask(mask=EVEN[:4]):
        f = net(x.view(3, 4, 3)[sites])[..., 0]
        return pyro.sample("y", dist.Normal(f, NOISE), obs=y.view(3, 4)[sites])


def twice(net):
    with poutine.mask(mask=False):
        first = net(x[:5])
    with pyro.plate("rows", len(x), dim=-1):
        f = torch.cat([first, net(x[5:])], -2)[..., 0]
        return pyro.sample("y", dist.Normal(f, NOISE), obs=y)


def row_by_row(net):
    for row in pyro.plate("each", len(x), subsample=torch.tensor([1, 4, 6])):
        with pyro.plate(f"row_{row}", 1, dim=-1):
            pyro.sample(f"y_{row}", dist.Normal(net(x[[row]])[..., 0], NOISE), obs=y[[row]])


def inside(*blocks, **plate):
    return lambda net: regression(net, *blocks, **plate)


BODIES = {
    "mask in a plate": inside(None, mask(EVEN)),
    "mask round a plate": inside(mask(EVEN), None),
    "mask of False": inside(None, mask(False)),
    "scale of each row": inside(None, scale(WEIGHTS)),
    "one scale in a plate": inside(None, scale(7.0)),
    "one scale round a plate": inside(scale(torch.tensor(0.25)), None),
    "all at once": inside(scale(3.0), None, mask(EVEN[:4]), subsample=torch.tensor([5, 1, 8, 2])),
    "nested plates": nested,
    "two calls": twice,
    "a call for each row": row_by_row,
}


def sites_of(model):
    trace = poutine.trace(poutine.seed(model, 0)).get_trace()
    trace.compute_log_prob()
    return {
        name: (site["value"], site["log_prob_sum"], site["is_observed"])
        for name, site in trace.nodes.items()
        if site["type"] == "sample"
    }


def assert_same_sites(ours, plain):
    torch.testing.assert_close(sites_of(ours), sites_of(plain))


@pytest.mark.parametrize("body", BODIES)
def test_the_prior_counts_once_inside_any_block(body):
    assert_same_sites(*pair(BODIES[body]))


def called_inside(make):
    def handled(model):
        def run():
            with make():
                return model()

        return run

    return handled


HANDLERS = {
    "replay": lambda m: poutine.replay(
        m, poutine.trace(poutine.seed(plain_network, 1)).get_trace()
    ),
    "condition": lambda m: poutine.condition(m, SET),
    "do": lambda m: poutine.do(m, SET),
    "do after condition": lambda m: poutine.do(poutine.condition(m, {"weight_1": x[:1]}), SET),
    "mask": lambda m: poutine.mask(m, False),
    "scale": lambda m: poutine.scale(m, 1 / 12),
    "two scales": lambda m: poutine.scale(poutine.scale(m, 0.5), torch.tensor(3.0)),
    "block": lambda m: poutine.block(poutine.condition(m, SET), hide=["bias_1"]),
    "uncondition": poutine.uncondition,
    "substitute": lambda m: poutine.substitute(m, {}),
    "lift": lambda m: poutine.lift(m, {}),
    "reparam": lambda m: poutine.reparam(m, {"weight_1": reparam.LocScaleReparam(0.0)}),
    "infer_config": lambda m: poutine.infer_config(m, lambda _: {"note": 1}),
    "trace": poutine.trace,
    "enum": lambda m: poutine.enum(m, first_available_dim=-3),
    "markov": poutine.markov,
    "broadcast": poutine.broadcast,
}


@pytest.mark.parametrize("body", ["all at once", "two calls"])
@pytest.mark.parametrize("handler", HANDLERS)
def test_a_handler_round_the_whole_model_acts_as_in_plain_pyro(handler, body):
    assert_same_sites(*map(HANDLERS[handler], pair(BODIES[body])))


def test_a_block_round_the_trace_reaches_the_prior():
    with poutine.scale(scale=0.1):
        assert_same_sites(*pair(BODIES["one scale in a plate"]))


def loss(model, guide, **options):
    pyro.set_rng_seed(0)
    return Trace_ELBO(**options).loss(model, guide)


@pytest.mark.parametrize("body", BODIES)
def test_vectorised_particles_line_up(body):
    ours, plain = pair(BODIES[body])
    guide = autoguide.AutoNormal(plain)
    guide()
    options = {"num_particles": 3, "vectorize_particles": True, "max_plate_nesting": 2}
    assert loss(ours, guide, **options) == pytest.approx(loss(plain, guide, **options))


@pytest.mark.parametrize("body", ["mask in a plate", "nested plates", "two calls"])
def test_parallel_prediction_pairs_each_weight_with_its_bias(body):
    ours, _ = pair(BODIES[body])
    samples = {"weight_1": x[:5, None], "bias_1": y[:5, None]}
    trace = pyro.infer.Predictive(ours, samples).get_vectorized_trace()
    expected = (samples["weight_1"][:, 0] @ x.T + samples["bias_1"]).view(5, 3, 4)
    expected = expected[:, [0, 2]] if body == "nested plates" else expected.view(5, 12)
    torch.testing.assert_close(trace.nodes["y"]["fn"].loc, expected)


@pytest.mark.parametrize("body", ["mask in a plate", "all at once"])
@pytest.mark.parametrize("of_model", [scale(0.1), called_inside(scale(0.1))])
@pytest.mark.parametrize("of_guide", [scale(0.1), called_inside(scale(0.1))])
def test_scaling_model_and_guide_scales_the_elbo(of_model, of_guide, body):
    model, _ = pair(BODIES[body])
    guide = autoguide.AutoNormal(model)
    guide()
    assert loss(of_model(model), of_guide(guide)) == pytest.approx(0.1 * loss(model, guide))


def test_kl_annealing_weighs_the_prior_and_the_guide_alike():
    net, guide = LINEAR.to_pyro_module(X, Y), autoguide.AutoNormal(plain_network)

    def annealed(make):
        with poutine.scale(scale=0.2):
            f = make()(x)
        regression(lambda _: f)

    guide()
    found = [
        loss(partial(annealed, make), called_inside(scale(0.2))(guide))
        for make in (lambda: net, plain_network)
    ]
    assert found[0] == pytest.approx(found[1])


@pytest.mark.parametrize(
    ("block", "counts"), [(mask(EVEN), EVEN), (scale(3.0), 3), (scale(1 + EVEN), 1 + EVEN)]
)
def test_masked_and_scaled_rows_have_the_exact_posterior(block, counts):
    model, _ = pair(inside(None, block))
    counts = np.broadcast_to(counts, 12).astype(int)
    truth = linear_regression(X.repeat(counts, 0), Y.repeat(counts))
    guide = autoguide.AutoLaplaceApproximation(model)
    guide()
    guide.loc.data = torch.from_numpy(truth.mean)
    slope = torch.autograd.grad(Trace_ELBO().differentiable_loss(model, guide), guide.loc)
    np.testing.assert_allclose(slope[0], 0, atol=1e-8)
    found = guide.laplace_approximation().get_posterior().covariance_matrix
    np.testing.assert_allclose(found.detach(), truth.covariance, atol=1e-10)


@pytest.mark.parametrize(
    ("block", "of_prior"),
    [(mask(EVEN), 1), (scale(WEIGHTS), 1), (scale(0.5), 0.5), (mask(False), 0)],
)
@pytest.mark.parametrize("form", [lambda block: block, called_inside])
def test_the_programs_prior_takes_only_what_is_not_about_rows(block, of_prior, form):
    found = sites_of(form(block)(LINEAR.to_pyro(X, Y)))
    plain = sites_of(pair(inside(block, None))[1])
    for name, factor in {"weight_1": of_prior, "bias_1": of_prior, "y": 1}.items():
        assert float(found[name][1]) == pytest.approx(factor * float(plain[name][1]))


@pytest.mark.parametrize(
    "network", [pbnn.MLP([3], skip=True), torch.nn.Sequential(torch.nn.Linear(3, 1))], ids=repr
)
def test_two_calls_share_their_weights_and_two_runs_do_not(network):
    net = pbnn.BNN(network).to_pyro_module(X, Y)
    traced = poutine.trace(lambda: (net(x), net(x)))
    first, second = traced(), traced()
    assert torch.equal(*first) and torch.equal(*second) and not torch.equal(first[0], second[0])


def test_two_networks_with_the_same_sites_are_told_the_remedy():
    one, other = (LINEAR.to_pyro_module(X, Y) for _ in range(2))
    with pytest.raises(pbnn.InputError, match="'weight_1'.*attribute of one PyroModule"):
        poutine.trace(lambda: one(x) + other(x))()
    assert not poutine.runtime.am_i_wrapped()


def test_a_handler_round_one_of_two_calls_is_not_passed_over():
    net = LINEAR.to_pyro_module(X, Y)
    with pytest.raises(pbnn.InputError, match="round both"):
        poutine.trace(lambda: net(x) - poutine.do(net, SET)(x))()
    first, hidden, last = poutine.trace(lambda: (net(x), poutine.block(net)(x), net(x)))()
    assert torch.equal(first, last) and not torch.equal(first, hidden)


def test_two_calls_share_their_weights_under_neutra_and_when_hidden():
    net = LINEAR.to_pyro_module(X, Y)

    def model():
        pyro.sample("offset", dist.Normal(x.new_zeros(()), 1.0))
        return net(x), net(x)

    guide = autoguide.AutoDiagonalNormal(model)
    guide()
    for handled in (reparam.NeuTraReparam(guide).reparam(model), poutine.block(model)):
        assert torch.equal(*poutine.trace(handled)())


def test_a_first_call_without_gradients_does_not_cut_those_of_the_second():
    def body(net):
        with torch.no_grad():
            net(x)
        regression(net)

    guide, slopes = autoguide.AutoNormal(plain_network), []
    for model in pair(body):
        guide()
        pyro.set_rng_seed(0)
        elbo = Trace_ELBO(2, max_plate_nesting=1, vectorize_particles=True)
        slopes.append(
            torch.autograd.grad(elbo.differentiable_loss(model, guide), [*guide.parameters()])
        )
    torch.testing.assert_close(*slopes)
