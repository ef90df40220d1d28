# Each target sets up what it needs in .venv. PYTHON must be 3.10 to 3.13.
PYTHON ?= python3
BIN := .venv/bin

# The install compiles nothing, so each of the tests' many processes would otherwise compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-oldest test-newest lint docs

# `make demo DATA=folder` explains a real breakfast in place of the synthetic task.
demo: .venv/core
	$(BIN)/snn-tsa demo --out out $(if $(DATA),--data "$(DATA)")

test: .venv/dev .venv/plain-lava
	$(BIN)/snn-tsa lava setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# The core tests with the lower bounds of pyproject.toml, and with the newest release of everything.
OLDEST_PYTHON ?= python3.10
CORE_TESTS := tests --ignore tests/lava --ignore tests/interop/test_adapters.py --ignore tests/plots/test_page.py \
	--ignore tests/test_manual.py --ignore tests/test_notebooks.py --ignore tests/test_wheel.py
CORE_PACKAGES := --editable '.[captum,dask,nir]' ipykernel nbclient pytest pytest-xdist scikit-learn

test-oldest test-newest: test-%: .venv/%/ready
	OMP_NUM_THREADS=1 .venv/$*/bin/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(CORE_TESTS)

.venv/oldest/ready: pyproject.toml
	$(OLDEST_PYTHON) -m venv --clear --upgrade-deps $(@D)
	grep -oE '"[a-z0-9-]+>=[0-9.]+"' pyproject.toml | tr -d '"' | sed 's/>=/==/' > $(@D)/bounds.txt
	$(@D)/bin/pip install --quiet --no-compile --constraint $(@D)/bounds.txt $(CORE_PACKAGES)
	touch $@

.venv/newest/ready: pyproject.toml
	$(PYTHON) -m venv --clear --upgrade-deps $(@D)
	$(@D)/bin/pip install --quiet --no-compile $(CORE_PACKAGES)
	touch $@

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev
	$(BIN)/mkdocs build --strict

# A current pip installs in two thirds of the time of the one that Python 3.11 bundles.
$(BIN)/pip:
	$(PYTHON) -m venv --upgrade-deps .venv

.venv/core: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable .
	touch $@

.venv/dev: pyproject.toml constraints.txt tests/frameworks.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	$(BIN)/pip install --quiet --no-compile --no-deps --requirement tests/frameworks.txt
	touch $@ .venv/core

# Exported scripts are tested in Python 3.10 with only Lava. Where that cannot be had, their tests skip.
.venv/plain-lava:
	(python3.10 -m venv $@ || micromamba create --quiet --yes --prefix ./$@ --channel conda-forge python=3.10 pip) \
		> /dev/null 2>&1 && $@/bin/python -m pip install --quiet --no-compile lava-nc==0.10.0 \
		|| { rm -rf $@; echo "Could not install Python 3.10 with Lava, so exported scripts are not tested."; }
