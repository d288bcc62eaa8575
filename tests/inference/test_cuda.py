import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

import pbnn
from tests.cases import METHODS, data, every_pair, model, quiet_fit
from tests.models.written import SHORT, Written, sequences

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@needs_gpu
@every_pair
def test_fits_on_a_gpu_and_loads_on_the_cpu(method, likelihood, tmp_path):
    X, y = data(likelihood)
    settings = METHODS[method]
    if method in ("nuts", "hmc"):  # Pyro's engine is slow
        settings = dataclasses.replace(settings, draws=10, warmup=20, chains=1)
    posterior = quiet_fit(model(likelihood), X, y, settings, device="cuda")
    posterior.save(tmp_path / "fit.pbnn")
    on_cpu = pbnn.load(tmp_path / "fit.pbnn").predict(X).log_prob(y)
    np.testing.assert_allclose(posterior.predict(X).log_prob(y), on_cpu, atol=1e-6)


@needs_gpu
@pytest.mark.parametrize("method", SHORT)
@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_module_that_names_its_gpu_fits_and_loads_on_the_cpu(layer, method, tmp_path):
    gain, (X, y) = torch.ones(2, device="cuda"), sequences()
    module = Written(
        lambda p, x: p.last(p.layer(gain * x.to("cuda"))[0][:, -1]),
        layer=layer(2, 3, batch_first=True),
        last=nn.Linear(3, 1),
    ).cuda()
    posterior = quiet_fit(pbnn.BNN(module), X, y, SHORT[method], device="cuda")
    posterior.save(tmp_path / "fit.pbnn")
    on_cpu = pbnn.load(tmp_path / "fit.pbnn", network=module).predict(X).log_prob(y)
    np.testing.assert_allclose(posterior.predict(X).log_prob(y), on_cpu, atol=1e-6)


@pytest.mark.parametrize(("device", "message"), [("cuda:99", "no GPU"), ("tpu", "device must be")])
def test_a_missing_device_is_an_error_and_never_a_fallback(device, message):
    with pytest.raises(pbnn.InputError, match=message):
        pbnn.fit(model(), *data(), pbnn.Laplace(), device=device)
