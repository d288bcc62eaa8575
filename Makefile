PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BASE := $(VENV)/.base
READY := $(VENV)/.installed
ARVIZ1 ?= .venv-arviz1
OLDEST ?= .venv-oldest
BENCH ?= .venv-bench

# With CPU=1, torch comes from here, without the CUDA libraries.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
PYTEST := -m pytest -q -n 2 --dist worksteal

.PHONY: demo quick test test-arviz1 test-oldest lint compiled linted-and-compiled docs notebooks bench

demo: $(BASE)
	$(BIN)/pbnn demo

quick: linted-and-compiled
	$(BIN)/python $(PYTEST) -m "not slow"

test: linted-and-compiled
	$(BIN)/python $(PYTEST)

test-arviz1: $(ARVIZ1)/.installed
	$(ARVIZ1)/bin/python $(PYTEST) $(or $(TESTS),-n 0 tests/results/test_export.py)

test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/python $(PYTEST) $(TESTS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

compiled: $(READY)
	$(BIN)/python -m tests.compile_kernels

# Each keeps one core busy.
linted-and-compiled: $(READY)
	$(MAKE) -j2 lint compiled

docs: $(READY)
	PATH="$(abspath $(BIN)):$$PATH" mkdocs build --strict

notebooks: $(READY)
	$(BIN)/jupyter execute --inplace notebooks/*.ipynb

bench: $(BENCH)/.installed
	$(if $(DATA),,$(error Run make bench DATA=DIR; docs/benchmarks.md says where to get DIR))
	$(BENCH)/bin/python benchmarks/speed.py --data $(DATA) $(if $(CASES),--cases $(CASES))

# A new environment in $(1), with the pinned torch. Python may bring a pip, such as 23.0, that
# discards wheels of PyTorch's index over the spelling of their names. One that works keeps its
# own Python, since `venv` would mix it with another.
define pinned_environment
	$(1)/bin/python -m pip --version 2>/dev/null || $(PYTHON) -m venv $(1)
	$(1)/bin/python -m pip install --upgrade pip
	$(if $(CPU),,@echo "On x86-64 Linux, torch brings 2.7 GB of CUDA libraries. To do without, press Ctrl-C and add CPU=1.")
	$(1)/bin/python -m pip install -c constraints.txt torch $(if $(CPU),--index-url $(TORCH_INDEX))
endef

# A new environment in $(1), with Python $(2). conda-forge has each Python, and a CPU build of torch.
define other_environment
	rm -rf $(1)
	if command -v micromamba >/dev/null; then \
		micromamba create -y -q -p $(abspath $(1)) -c conda-forge python=$(2) $(3) pip; \
	else \
		python$(2) -m venv $(1) && $(1)/bin/python -m pip install --upgrade pip; \
	fi
endef

$(BASE): pyproject.toml constraints.txt
	$(call pinned_environment,$(VENV))
	$(BIN)/python -m pip install -c constraints.txt -e .
	touch $@

$(READY): $(BASE)
	$(BIN)/python -m pip install -c constraints.txt -e ".[test,docs]"
	touch $@

$(BENCH)/.installed: pyproject.toml constraints.txt benchmarks/peers.txt
	$(call pinned_environment,$(BENCH))
	$(BENCH)/bin/python -m pip install -c constraints.txt -r benchmarks/peers.txt -e .
	$(BENCH)/bin/python -m pip install --no-deps laplace-torch==0.5.1 curvlinops-for-pytorch==3.0.1
	touch $@

# ArviZ 1.x needs Python 3.12.
$(ARVIZ1)/.installed: pyproject.toml
	$(call other_environment,$(ARVIZ1),3.12,pytorch-cpu)
	$(ARVIZ1)/bin/python -m pip install "arviz>=1" -e ".[test]"
	touch $@

# pip cannot choose the lowest versions, so uv does. It must choose again the NumPy that came with torch.
$(OLDEST)/.installed: pyproject.toml
	$(call other_environment,$(OLDEST),3.11,pytorch-cpu=2.5)
	$(OLDEST)/bin/python -m pip install uv
	$(OLDEST)/bin/python -m uv pip install --upgrade-package numpy --resolution lowest-direct -e ".[test]"
	touch $@
