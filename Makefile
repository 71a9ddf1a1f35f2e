PYTHON ?= python3
BIND ?= 127.0.0.1:8000
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
COMPILE := $(BIN)/pip-compile --quiet --strip-extras --no-annotate --no-header --no-emit-options
# What `make test` leaves to .ci/run.
SLOW := sweep or processes or services or browser or root or prometheus or kubernetes or torch

.PHONY: run test lint lock

run: .venv/.installed
	@exec $(BIN)/firstfault serve --demo --bind $(BIND)

# With bytecode kept, pytest rewrites each test's assertions once, and not on every run in every process.
test: .venv/.installed-dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal -m 'not ($(SLOW))' $(TESTS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python manage.py makemigrations --check --dry-run --settings tests.settings

# After a change to the dependencies in pyproject.toml. Pins that still fit are kept.
lock: .venv/.installed-dev
	$(COMPILE) --output-file requirements.txt pyproject.toml
	$(COMPILE) --output-file requirements-dev.txt --extra dev --allow-unsafe --constraint requirements.txt pyproject.toml

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Firstfault needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: requirements.txt pyproject.toml | $(BIN)/pip
	$(PIP) install --requirement requirements.txt --editable .
	@$(BIN)/python -m compileall -q attribution ingest reliability webapp
	@touch $@

.venv/.installed-dev: requirements-dev.txt .venv/.installed
	$(PIP) install --requirement requirements-dev.txt
	@touch $@
