"""Modules that were written for a GPU, on a machine that may have none."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import pbnn
from pbnn._progress import Monitor
from pbnn._workflow.fitting import fit_encoded
from pbnn.models.modules.network import ModuleNetwork
from tests.cases import bound, data, quiet_fit
from tests.models.written import SHORT, Written, sequences

pytestmark = pytest.mark.usefixtures("seeded_torch")


class Placed(nn.Module):
    """It holds a device and a plain tensor, neither of which `Module.to` moves."""

    def __init__(self, place, device, gain):
        super().__init__()
        self.place, self.device, self.gain, self.line = place, device, gain, nn.Linear(2, 1)

    def forward(self, x):
        return self.line(self.place(self, x))


class Elsewhere(torch.Tensor):
    """Has values, unlike a meta tensor, but like one on a GPU it mixes with no other."""

    device = torch.device("cuda")

    def __deepcopy__(self, _):
        return self

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), options=None):
        if function is torch.Tensor.to and arguments[1:] == (torch.device("cpu"),):
            with torch._C.DisableTorchFunctionSubclass():
                return arguments[0].as_subclass(torch.Tensor)
        if any(type(one) is torch.Tensor for one in tree_leaves(arguments)):
            raise RuntimeError("Expected all tensors to be on the same device")
        return super().__torch_function__(function, types, arguments, options)


def fit_and_move(module, X, y):
    """The course of a fit on a GPU, since "cpu:0" is not equal to "cpu"."""
    bnn, device = pbnn.BNN(module, standardize=True), torch.device("cpu:0")
    method = replace(SHORT["dropout"], steps=2)
    return fit_encoded(bnn, bnn._encode(X, y), method, 0, device, Monitor())


PLACINGS = {
    "to": lambda m, x: x.to(m.device),
    "to, by name": lambda m, x: x.to(device="cuda:1", dtype=torch.float32),
    "to, by number": lambda m, x: x.to(0),
    "cuda": lambda m, x: x.cuda(),
    "meta": lambda m, x: x.to("meta"),
    "new tensor": lambda m, x: x + torch.zeros(len(x), 2, device=m.device),
    "attribute": lambda m, x: x * m.gain,
    "attribute's device": lambda m, x: x.to(m.gain.device),
}


@pytest.mark.parametrize("placing", PLACINGS)
@pytest.mark.slow
def test_a_module_that_names_its_gpu_is_kept_and_loaded_on_the_cpu(placing, tmp_path):
    module = Placed(PLACINGS[placing], torch.device("cuda"), torch.ones(2).as_subclass(Elsewhere))
    X, y = data()
    posterior = fit_and_move(module, X, y)
    assert posterior._belief is not posterior._predictor
    posterior.save(tmp_path / "fit.pbnn")
    found = pbnn.load(tmp_path / "fit.pbnn", network=module).predict(X)
    np.testing.assert_allclose(found.mean, fit_and_move(module.line, X, y).predict(X).mean)


def test_a_module_that_cannot_leave_its_gpu_is_refused_before_the_fit(monkeypatch):
    is_on_gpu, on_cpu = [True], ModuleNetwork.on_cpu

    def leave(*arguments):
        is_on_gpu[0] = False
        return on_cpu(*arguments)

    def kernel(_, x):
        if not is_on_gpu[0]:
            raise NotImplementedError("this kernel is for CUDA")
        return x

    monkeypatch.setattr(ModuleNetwork, "on_cpu", leave)
    monkeypatch.setattr(pbnn.Dropout, "_fit", lambda *_: pytest.fail("the fit began"))
    with pytest.raises(pbnn.InputError, match="on the CPU.*this kernel is for CUDA.*x.device"):
        fit_and_move(Placed(kernel, "cuda", None), *data())


def as_cudnn(layer, _, output):
    def fail(_):
        raise RuntimeError("cudnn RNN backward can only be called in training mode")

    if torch.backends.cudnn.enabled and not layer.training and output[0].requires_grad:
        output[0].register_hook(fail)


def recurrent(kind):
    layer = getattr(nn, kind.upper())(2, 2, batch_first=True)
    layer.register_forward_hook(as_cudnn)
    return Written(lambda p, x: p.last(p.layer(x)[0][:, -1]), layer=layer, last=nn.Linear(2, 1))


@pytest.mark.parametrize(("kind", "method"), [("lstm", "svi"), ("gru", "dropout"), ("rnn", "svi")])
def test_recurrent_layers_learn_without_cudnn(kind, method):
    module, (X, y) = recurrent(kind).eval(), sequences()
    with pytest.raises(RuntimeError, match="training mode"):
        module(torch.tensor(X).float()).sum().backward()
    posterior = quiet_fit(pbnn.BNN(module), X, y, SHORT[method])
    assert (posterior.predict(X).epistemic_std > 0).all() and torch.backends.cudnn.enabled


@pytest.mark.parametrize("was_enabled", [True, False])
def test_threads_leave_cudnn_as_it_was(was_enabled, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "enabled", was_enabled)
    net, rows = bound(pbnn.BNN(recurrent("gru")), *sequences())
    weights = net.network.initial(torch.Generator()).requires_grad_()

    def slope(_):
        return torch.autograd.grad(net.network(weights, rows.x).sum(), weights)[0]

    with ThreadPoolExecutor(4) as threads:
        assert all(torch.equal(one, slope(0)) for one in list(threads.map(slope, range(40))))
    assert torch.backends.cudnn.enabled == was_enabled
