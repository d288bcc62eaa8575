PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

ARVIZ1 ?= .venv-arviz1
TESTS ?= tests/posterior/test_export.py

.PHONY: demo test test-arviz1 lint notebooks

demo: $(READY)
	$(BIN)/pbnn demo

test: lint
	$(BIN)/pytest -q -n 2 --dist worksteal

test-arviz1: $(ARVIZ1)/.installed
	$(ARVIZ1)/bin/python -m pytest -q -n 2 --dist worksteal $(TESTS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

notebooks: $(READY)
	$(BIN)/jupyter execute --inplace notebooks/*.ipynb

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[test]"
	touch $@

# ArviZ 1.x needs Python 3.12. conda-forge has both that and a small CPU build of torch.
$(ARVIZ1)/.installed: pyproject.toml
	rm -rf $(ARVIZ1)
	if command -v micromamba >/dev/null; then \
		micromamba create -y -q -p $(abspath $(ARVIZ1)) -c conda-forge python=3.12 pytorch-cpu pip; \
	else \
		python3.12 -m venv $(ARVIZ1); \
	fi
	$(ARVIZ1)/bin/python -m pip install --quiet "arviz>=1" -e ".[test]"
	touch $@
