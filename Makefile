# ONNX Runtime, orjson and CatBoost have no builds for 3.15 yet.
PYTHON ?= python3.14
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint install install-dev constraints

demo: install
	$(BIN)/mexmi demo

test: install-dev
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

install-dev: .venv/installed-dev

# Pins whatever is installed; run it after `make test` has passed on newer versions.
constraints:
	{ echo "# The versions that the tests last passed on. Written by 'make constraints'."; \
	  $(BIN)/pip freeze --exclude-editable | sed -E 's/\+cpu$$//; /^(nvidia-|cuda-|triton==)/d'; } > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] != (3, 14) and "MExMI Lab needs Python 3.14; name one with make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv; the first time takes a few minutes."
	$(PIP) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv, with the test tools; the first time takes a few minutes."
	$(PIP) --editable '.[dev]'
	@touch $@ .venv/installed
