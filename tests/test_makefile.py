"""What `make` would run."""

import shutil
import subprocess

import pytest

from tests.cases import ROOT


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(
    "arguments", ["demo CPU=1", "test", "bench DATA=. CPU=1", "test-arviz1", "test-oldest"]
)
def test_a_new_environment_upgrades_pip_before_it_installs_anything(arguments):
    command = ["make", "--dry-run", "--always-make", *arguments.split()]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert printed.split("pip install ")[1].startswith("--upgrade pip")
