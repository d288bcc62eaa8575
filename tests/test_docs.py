"""The README's example, the manual's examples and the notebooks all run."""

import re

import nbformat
import pytest
from nbclient import NotebookClient

import pbnn
from tests.cases import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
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


@pytest.mark.parametrize(
    "page", [p for p in PAGES[1:] if blocks(p, "python")], ids=lambda p: p.name
)
@pytest.mark.slow
def test_examples_in_the_manual_run(page, tmp_path):
    assert run_python("\n".join(blocks(page, "python")), cwd=tmp_path).strip()


def test_toml_examples_load(tmp_path):
    model, method = blocks(ROOT / "docs" / "command-line.md", "toml")
    (tmp_path / "model.toml").write_text(model)
    (tmp_path / "method.toml").write_text(method)
    assert pbnn.read_model(tmp_path / "model.toml").prior.weight == pbnn.Learned(0.1, shape=0.5)
    assert pbnn.read_method(tmp_path / "method.toml") == pbnn.NUTS(draws=1000, target_accept=0.95)


def test_reference_names_everything_public_with_todays_defaults():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in pbnn.__all__ if name not in reference] == []
    calls = re.findall(r"`((?:NUTS|HMC|SGHMC|Laplace|Dropout|SVI)\(.*?\))`", reference)
    assert len(calls) == 6
    for call in calls:
        method = eval("pbnn." + call.replace("*, ", "").replace("guide=AutoNormal, ", ""))
        assert method == type(method)()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_notebook_runs_from_a_clean_kernel(path):
    def pictures(notebook):
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return sum("image/png" in output.get("data", {}) for output in outputs)

    notebook = nbformat.read(path, as_version=4)
    stored = pictures(notebook)
    NotebookClient(notebook, resources={"metadata": {"path": path.parent}}).execute()
    assert pictures(notebook) == stored > 0


@pytest.mark.slow
def test_accuracy_tables_are_those_of_the_recorded_results():
    code = "import uci, pandas; r = pandas.read_csv(uci.RESULTS)\n"
    code += "for column in [*uci.TABLES, 'verdict']: print(uci.markdown(r, column), end='@')"
    *tables, _ = run_python(code, cwd=ROOT / "benchmarks", encoding="utf-8").split("@")
    page = (ROOT / "docs" / "benchmarks.md").read_text(encoding="utf-8")
    assert len(tables) == 5 and [table for table in tables if table not in page] == []
    code = (
        "import tables, pandas; print(*tables.markdown(pandas.read_csv(tables.RESULTS)), sep='@')"
    )
    tables = run_python(code, cwd=ROOT / "benchmarks", encoding="utf-8").split("@")
    assert len(tables) == 2 and [table for table in tables if table not in page] == []
