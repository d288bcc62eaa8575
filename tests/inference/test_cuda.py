import dataclasses

import numpy as np
import pytest
import torch

import pbnn
from tests.cases import METHODS, data, every_pair, model, quiet_fit


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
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


@pytest.mark.parametrize(("device", "message"), [("cuda:99", "no GPU"), ("tpu", "device must be")])
def test_a_missing_device_is_an_error_and_never_a_fallback(device, message):
    with pytest.raises(pbnn.InputError, match=message):
        pbnn.fit(model(), *data(), pbnn.Laplace(), device=device)
