"""Options for the samplers, `pbnn extend`, and Ctrl-C."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import pbnn

FIT = "fit data.csv --target y --ignore grade --hidden 3 --likelihood gaussian"


def weights(path):
    return pbnn.load(path)._approximation.weights


@pytest.mark.parametrize("method", ["hmc", pytest.param("sghmc", marks=pytest.mark.slow)])
def test_extend_gives_the_draws_of_a_longer_fit(run, method):
    assert "2 chains of 5" in run(FIT, f"--inference {method} --chains 2 --draws 5 -o a.pbnn").out
    run(FIT, f"--inference {method} --chains 2 --draws 12 -o long.pbnn")
    assert run("extend a.pbnn --draws 3 -o b.pbnn").code == 0 and weights("a.pbnn").shape[1] == 5
    assert "2 chains of 12" in run("extend b.pbnn --draws 4").out
    assert torch.equal(weights("b.pbnn"), weights("long.pbnn"))


def test_what_does_not_apply_is_refused_and_nothing_is_lost(run):
    run(FIT, "--inference gp -o gp.pbnn")
    before = Path("gp.pbnn").read_bytes()
    for command, message in [
        (f"{FIT} --inference gp --chains 2 -o gp.pbnn", "--chains does not apply to 'gp'"),
        (f"{FIT} --draws 0 -o gp.pbnn", "--draws must be a whole number"),
        ("extend gp.pbnn --draws 5", "Only the chains of NUTS"),
        ("extend gp.pbnn --draws -1", "--draws must be a whole number"),
    ]:
        outcome = run(command)
        assert outcome.code == 2 and message in outcome.err
    assert Path("gp.pbnn").read_bytes() == before


@pytest.mark.slow
def test_ctrl_c_after_warm_up_saves_the_draws_so_far(run):
    """Left alone, this fit would run for hours. The file `sampling` marks its second round."""
    code = """
import signal
from pbnn._cli import main
from pbnn.inference.mcmc.run import Run
signal.signal(signal.SIGINT, signal.default_int_handler)
advance = Run._advance
def marked(self, *arguments):
    if self.draws:
        open("sampling", "w").close()
    return advance(self, *arguments)
Run._advance = marked
main()
"""
    command = [sys.executable, "-c", code, *FIT.split(), "--draws", "4000000", "-o", "fit.pbnn"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        while process.poll() is None and not Path("sampling").exists():
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        said = process.communicate()[1].decode()
    assert process.returncode == 130 and "Sampling will take about" in said
    assert "Interrupted. Saved the draws so far to fit.pbnn" in said
    draws = weights("fit.pbnn").shape[1]
    run(FIT, f"--draws {draws} -o whole.pbnn")
    assert torch.equal(weights("fit.pbnn"), weights("whole.pbnn"))
