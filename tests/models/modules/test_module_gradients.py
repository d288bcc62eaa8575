"""Modules whose gradient is lost or wrong, and modules that take gradients themselves."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import pbnn
from pbnn.models.modules import checks
from tests.cases import bound, data, quiet_fit
from tests.models.modules.written import SHORT, Written

pytestmark = pytest.mark.usefixtures("seeded_torch")


def two_layers(between):
    def forward(p, x):
        return p.last(between(p.first(x).tanh()))

    return Written(forward, first=nn.Linear(2, 4), last=nn.Linear(4, 1))


CUTS = {
    "detach": torch.Tensor.detach,
    "data": lambda h: h.data,
    "no_grad": torch.no_grad()(lambda h: 2 * h),
    "numpy": lambda h: torch.from_numpy(np.sin(h.detach().numpy())),
    "numpy, attached": lambda h: torch.from_numpy(np.sin(h.numpy())),
    "list": lambda h: torch.tensor(h.tolist()),
    "round": torch.round,
    "sign": torch.sign,
    "argmax": lambda h: functional.one_hot(h.argmax(1), 4).to(h),
    "one of two paths": lambda h: h + 0.2 * h.detach(),
    "some units": lambda h: torch.cat([h[:, :3], h[:, 3:].detach()], 1),
    "straight through": lambda h: h + (h.sign() - h).detach(),
}
FIRST = r"parameters 'parts.first.weight', 'parts.first.bias' (is|cannot)"


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("is_zero", [False, True])
@pytest.mark.slow
def test_parameters_behind_a_cut_are_named_and_may_be_frozen(cut, is_zero):
    module = two_layers(CUTS[cut])
    module.parts.last.weight.data *= not is_zero
    with pytest.raises(pbnn.InputError, match=FIRST):
        pbnn.fit(pbnn.BNN(module), *data(), SHORT["laplace"])
    module.parts.first.requires_grad_(False)
    assert bound(pbnn.BNN(module), *data())[0].network.size == 5


@pytest.mark.parametrize("method", [*SHORT.values(), pbnn.Laplace(refit=False)], ids=str)
def test_every_method_refuses_a_cut(method):
    with pytest.raises(pbnn.InputError, match=FIRST):
        pbnn.fit(pbnn.BNN(two_layers(CUTS["detach"])), *data(), method)


@pytest.mark.parametrize(
    ("forward", "names"),
    [
        (lambda p, x: p.last(x) * p.gain.weight.item(), "'parts.gain.weight' is"),
        (lambda p, x: p.last(x).detach(), "'parts.last.weight', 'parts.last.bias' is"),
        (lambda p, x: p.last(x).sigmoid().mul_(2), "'parts.last.weight', 'parts.last.bias' cannot"),
    ],
)
def test_only_the_parameters_at_fault_are_named(forward, names):
    module = Written(forward, last=nn.Linear(2, 1), gain=nn.PReLU())
    with pytest.raises(pbnn.InputError, match=f"parameters {names}"):
        pbnn.BNN(module).to_pyro(*data())


def changed(module, **values):
    for name, value in values.items():
        nn.init.constant_(module.parts.get_parameter(name.replace("_", ".")), value)
    return module


def with_parts(forward, **parts):
    return Written(forward, first=nn.Linear(2, 4), last=nn.Linear(4, 1), **parts)


def rectified(p, x):
    return p.last(p.first(x).relu())


def embedded(p, x):
    return p.last(p.first(x) + p.level((x[:, 0] > 0).long()))


SOUND = {
    "unused": lambda: with_parts(rectified, auxiliary=nn.Linear(4, 3)),
    "dead": lambda: changed(with_parts(rectified), first_bias=-4.0, first_weight=0.0),
    "zeros": lambda: changed(with_parts(rectified), first_weight=0.0, last_weight=0.0),
    "saturated": lambda: with_parts(lambda p, x: p.last(p.first(1e5 * x).tanh())),
    "unused rows": lambda: with_parts(embedded, level=nn.Embedding(50, 4)),
    "padding": lambda: with_parts(embedded, level=nn.Embedding(2, 4, padding_idx=0)),
    "stable softmax": lambda: two_layers(lambda h: (h - h.amax(1, True).detach()).softmax(1)),
    "cancelled": lambda: with_parts(
        lambda p, x: p.last((p.first(x) + p.shift(x)).softmax(1)), shift=nn.Linear(2, 1)
    ),
    "float32 inside": lambda: two_layers(lambda h: h.float().sin().type_as(h)),
    "detached inputs": lambda: with_parts(lambda p, x: rectified(p, x.detach().round())),
    "mask": lambda: two_layers(lambda h: h * (h > h.median(1, True).values)),
    "offset": lambda: with_parts(lambda p, x: 1e9 + rectified(p, x)),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(2, 1)),
}


@pytest.mark.parametrize("kind", SOUND)
def test_a_true_gradient_is_not_refused(kind):
    module = SOUND[kind]()
    network = bound(pbnn.BNN(module), *data())[0].network
    assert network.size == sum(value.numel() for value in module.parameters())


def test_a_stored_fit_of_a_module_with_a_cut_still_opens(tmp_path, monkeypatch):
    module, (X, y) = two_layers(CUTS["detach"]), data()
    with monkeypatch.context() as unchecked:
        unchecked.setattr(checks, "check_gradients", lambda *_: None)
        posterior = quiet_fit(pbnn.BNN(module), X, y, SHORT["dropout"])
    posterior.save(tmp_path / "fit.pbnn")
    loaded = pbnn.load(tmp_path / "fit.pbnn", network=module)
    np.testing.assert_array_equal(loaded.predict(X).mean, posterior.predict(X).mean)


def potential(p, x):
    return p.last(p.first(x).tanh())


def force(p, x, create_graph=True):
    (slope,) = torch.autograd.grad(potential(p, x).sum(), x, create_graph=create_graph)
    return slope[:, 0]


def written_out(p, x):
    return (1 - p.first(x).tanh() ** 2) @ (p.last.weight[0] * p.first.weight[:, 0])


DERIVATIVES = {
    "of its inputs as given": force,
    "marked": lambda p, x: force(p, x.requires_grad_()),
    "of a copy": lambda p, x: force(p, x.detach().clone().requires_grad_()),
    "in grad mode": torch.enable_grad()(lambda p, x: force(p, x.requires_grad_())),
    "functional": lambda p, x: torch.func.grad(lambda x: potential(p, x).sum())(x)[:, 0],
}


@pytest.mark.parametrize("kind", DERIVATIVES)
def test_a_derivative_in_forward_has_the_jacobian_of_its_formula(kind):
    module = with_parts(DERIVATIVES[kind])
    net, rows = bound(pbnn.BNN(module), *data(rows=5))
    formula = bound(pbnn.BNN(Written(written_out, **module.parts)), *data(rows=5))[0].network
    weights = formula.initial(torch.Generator())
    expected = torch.autograd.functional.jacobian(lambda w: formula(w, rows.x), weights)
    with torch.no_grad():
        linear = net.network.linearise(weights, rows.x)
        np.testing.assert_allclose(net.network(weights, rows.x), formula(weights, rows.x))
    np.testing.assert_allclose(linear.jacobian(), expected, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["laplace", "nuts", "svi"])
def test_a_derivative_in_forward_fits_as_its_formula_does(method, tmp_path):
    module, X = with_parts(DERIVATIVES["marked"]), data(rows=12)[0]
    y = np.cos(X[:, 0])
    scales = pbnn.Gaussian(0.3), pbnn.Prior(weight=1.0, bias=1.0)
    found, expected = (
        quiet_fit(pbnn.BNN(one, *scales), X, y, SHORT[method])
        for one in (module, Written(lambda p, x: written_out(p, x), **module.parts))
    )
    found.save(tmp_path / "fit.pbnn")
    loaded = pbnn.load(tmp_path / "fit.pbnn", network=module)
    np.testing.assert_allclose(
        loaded.predict(X).to_frame(), expected.predict(X).to_frame(), atol=1e-4
    )


def test_dropout_masks_the_layers_inside_a_derivative():
    module, (X, y) = with_parts(force), data(rows=12)
    approximation = quiet_fit(pbnn.BNN(module), X, y - 10, SHORT["dropout"])._approximation
    network, x, masks = (
        approximation.model.network,
        torch.tensor(X),
        torch.tensor([1.0, 0, 1, 0, 1, 1]),
    )
    approximation.masks[0] = masks
    with torch.no_grad():
        np.testing.assert_allclose(
            network(approximation.means, x, masks.expand(12, -1).split([2, 4], -1)),
            network(approximation.weights_of(torch.tensor([0]))[0], x),
        )


def test_what_cannot_work_with_a_derivative_gives_its_remedy():
    module = with_parts(lambda p, x: force(p, x, create_graph=p.training))
    with pytest.raises(pbnn.InputError, match="'parts.first.weight'.*create_graph=True"):
        pbnn.fit(pbnn.BNN(module), *data(), pbnn.Laplace())
    with pytest.raises(pbnn.InputError, match='Use curvature="full"'):
        pbnn.fit(pbnn.BNN(with_parts(force)), *data(), pbnn.Laplace(curvature="hessian"))
