"""The README's example, the manual's examples and the notebooks all run."""

import doctest
import os
import re
import shlex

import nbformat
import pytest
import typer
from nbclient import NotebookClient

import pbnn
from pbnn._cli import main
from pbnn._cli.app import app
from tests.cases import ROOT, SELDOM_COLLECT, run_python
from tests.interface import public_names

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("C*.md")), *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
PUBLIC = {value: path for path, value in reversed(public_names().items())}
NUMBER = r"-?\d+\.\d+"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.slow
def test_readme_example_prints_what_it_shows(tmp_path):
    (code,), (shown,) = blocks(PAGES[0], "python"), blocks(PAGES[0], "text")
    printed = run_python(code, cwd=tmp_path)
    assert re.sub(NUMBER, "", printed).split() == re.sub(NUMBER, "", shown).split()
    # Another processor rounds differently, which gives the samplers other draws.
    numbers = [[float(number) for number in re.findall(NUMBER, text)] for text in (printed, shown)]
    assert numbers[0] == pytest.approx(numbers[1], abs=0.08)


@pytest.mark.slow
def test_tutorial_runs_in_python_and_at_the_command_line(tmp_path, monkeypatch):
    printed = run_python("\n".join(blocks(TUTORIAL, "python")), cwd=tmp_path)
    assert f"`{printed.splitlines()[0]}`" in TUTORIAL.read_text(encoding="utf-8")
    assert "\nUsable. " in printed and "\n[ True]\n" in printed
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks(TUTORIAL, "sh")).splitlines():
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(line)[1:])
    assert {"predictions.csv", "report.html", "quick.pbnn"} < set(os.listdir())


@pytest.mark.parametrize(
    "page", [p for p in PAGES[1:] if blocks(p, "python") and p != TUTORIAL], ids=lambda p: p.name
)
@pytest.mark.slow
def test_examples_in_the_manual_run(page, tmp_path):
    assert run_python("\n".join(blocks(page, "python")), cwd=tmp_path).strip()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_in_the_manual_have_real_options(page):
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"^pbnn .*", "".join(blocks(page, "sh")), re.MULTILINE):
        _, name, *arguments = shlex.split(line, comments=True)
        commands[name].make_context(name, arguments)


def test_toml_examples_load(tmp_path):
    model, method = blocks(ROOT / "docs" / "command-line.md", "toml")
    (tmp_path / "model.toml").write_text(model)
    (tmp_path / "method.toml").write_text(method)
    assert pbnn.read_model(tmp_path / "model.toml").prior.weight == pbnn.Learned(0.1, shape=0.5)
    assert pbnn.read_method(tmp_path / "method.toml") == pbnn.NUTS(draws=1000, target_accept=0.95)


def test_reference_lists_everything_public():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^::: (.+)", reference, re.MULTILINE)) == sorted(PUBLIC.values())


@pytest.mark.parametrize("value", PUBLIC, ids=PUBLIC.get)
@pytest.mark.slow
def test_docstring_has_examples_that_hold(value, tmp_path, monkeypatch, seeded_torch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    found = doctest.DocTestFinder().find(value, globs={})
    results = {test.name: runner.run(test) for test in found}
    assert results[value.__name__].attempted
    assert not any(result.failed for result in results.values())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]+`", "code", page.read_text(encoding="utf-8"))
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_notebook_runs_from_a_clean_kernel(path):
    def outputs():
        return [output for cell in notebook.cells for output in cell.get("outputs", [])]

    def pictures():
        return sum("image/png" in output.get("data", {}) for output in outputs())

    def warnings():
        """Standard error also has the notice of a compilation, which is none."""
        texts = (output.text for output in outputs() if output.get("name") == "stderr")
        return [line for text in texts for line in text.splitlines() if "Compiling" not in line]

    notebook = nbformat.read(path, as_version=4)
    stored = pictures()
    assert warnings() == []
    NotebookClient(
        notebook,
        resources={"metadata": {"path": path.parent}},
        extra_arguments=[f"--IPKernelApp.exec_lines={SELDOM_COLLECT}"],
    ).execute()
    assert warnings() == []
    assert pictures() == stored > 0


@pytest.mark.slow
def test_accuracy_tables_are_those_of_the_recorded_results():
    code = "import uci, tables, pandas; r = pandas.read_csv(uci.RESULTS)\n"
    code += "print(uci.markdown(r, 'log_likelihood'), end='@')\n"
    code += "print(tables.markdown(pandas.read_csv(tables.RESULTS))[1])"
    tables = run_python(code, cwd=ROOT / "benchmarks", encoding="utf-8").split("@")
    page = (ROOT / "docs" / "benchmarks.md").read_text(encoding="utf-8")
    assert len(tables) == 2 and [table for table in tables if table not in page] == []
