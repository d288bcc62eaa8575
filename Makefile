PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

ARVIZ1 ?= .venv-arviz1
TESTS ?= tests/posterior/test_export.py

BENCH ?= .venv-bench

.PHONY: demo quick test test-arviz1 lint notebooks bench

demo: $(READY)
	$(BIN)/pbnn demo

quick: lint
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow"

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

bench: $(BENCH)/.installed
	$(if $(DATA),,$(error Run make bench DATA=DIR; docs/benchmarks.md says where to get DIR))
	$(BENCH)/bin/python benchmarks/speed.py --data $(DATA) $(if $(CASES),--cases $(CASES))

$(BENCH)/.installed: pyproject.toml constraints.txt benchmarks/peers.txt
	$(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/python -m pip install --quiet -c constraints.txt -r benchmarks/peers.txt -e .
	$(BENCH)/bin/python -m pip install --quiet --no-deps laplace-torch==0.5.1 curvlinops-for-pytorch==3.0.1
	touch $@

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
