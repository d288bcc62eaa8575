"""Fits succeed whatever the process's settings, caches and terminal."""

from contextlib import contextmanager

import numpy as np
import pyro
import pytest
import torch

import pbnn
from tests.cases import BRIEF, briefly_fitted, data, every_method, model, quiet_fit, run_python


@contextmanager
def unusual_settings():
    with pyro.settings.context(module_local_params=True), torch.inference_mode():
        torch.set_default_device("meta")
        try:
            yield
            assert torch.is_inference_mode_enabled() and pyro.settings.get("module_local_params")
            assert torch.get_default_device().type == "meta"
        finally:
            torch.set_default_device(None)


@every_method
@pytest.mark.slow
def test_global_settings_change_nothing(method, tmp_path):
    X, y = data()
    with unusual_settings():
        quiet_fit(model(), X, y, BRIEF[method]).save(tmp_path / "fit.pbnn")
        posterior = pbnn.load(tmp_path / "fit.pbnn")
        found = posterior.predict(X).score(y), posterior.to_arviz(draws=5).posterior["f"]
    plain = briefly_fitted(method)
    assert found[0] == plain.predict(X).score(y)
    np.testing.assert_allclose(found[1], plain.to_arviz(draws=5).posterior["f"], atol=1e-5)


def test_global_settings_do_not_break_a_module_or_the_pyro_engine():
    module = torch.nn.Linear(2, 1)
    with unusual_settings():
        bnn = pbnn.BNN(module, standardize=True)
        for method in (
            pbnn.Laplace(),
            pbnn.Dropout(rate=0.1, steps=2, engine="pyro"),
            pbnn.NUTS(draws=2, warmup=2, chains=1, max_depth=2),
        ):
            assert np.isfinite(quiet_fit(bnn, *data(), method).predict(data()[0]).mean).all()


FIT = """
import warnings, pbnn
from tests.cases import data, model
with warnings.catch_warnings(record=True) as caught:
    posterior = pbnn.fit(model(), *data(), pbnn.HMC(draws=10, warmup=5, steps=2, chains=2))
print(posterior.predict(data()[0]).mean.shape, *(one.message for one in caught))
"""


@pytest.mark.slow
def test_no_cache_folder_and_no_compiler(tmp_path):
    (tmp_path / "file").touch()
    env = {"XDG_CACHE_HOME": str(tmp_path / "file" / "cache"), "NUMBA_DISABLE_JIT": "1"}
    printed = run_python(FIT, env=env)
    assert printed.startswith("(48,)") and "NUMBA_DISABLE_JIT" in printed


@pytest.mark.slow
def test_a_damaged_or_full_cache_costs_only_a_compilation(tmp_path):
    (tmp_path / "kernel.py").write_text(
        "from pbnn._numba.jit import entry_point\n@entry_point\ndef double(x):\n    return 2 * x\n"
    )
    code = """
import importlib, pathlib, resource, signal, kernel

def run():
    double = importlib.reload(kernel).double
    print(double(2), len(double.stats.cache_hits))

run(), run()
for pattern in ("*.nbi", "*.nbc"):
    (path,) = pathlib.Path("cache").rglob(pattern)
    path.write_bytes(b"")
    run(), run()
path.unlink()
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))  # every write now fails
run(), run()
"""
    printed = run_python(code, cwd=tmp_path, env={"NUMBA_CACHE_DIR": str(tmp_path / "cache")})
    assert printed.splitlines() == ["4 0", "4 1"] * 3 + ["4 0"] * 2


@every_method
def test_summaries_print_on_a_windows_console(method):
    posterior = briefly_fitted(method)
    for summary in (posterior, posterior._diagnostics, posterior.predict(data()[0])):
        assert repr(summary).isascii()
