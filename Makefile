# Each target sets up what it needs in .venv. PYTHON must be 3.10 to 3.13.
PYTHON ?= python3
BIN := .venv/bin

# The install compiles nothing, so each of the tests' many processes would otherwise compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs

# `make demo DATA=folder` explains a real breakfast in place of the synthetic task.
demo: .venv/core
	$(BIN)/snn-tsa demo --out out $(if $(DATA),--data "$(DATA)")

test: .venv/dev .venv/plain-lava
	$(BIN)/snn-tsa lava setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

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
