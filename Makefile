# The newest supported Python on the PATH, unless python3 is one already.
SUPPORTED := import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 12))
PYTHON ?= $(shell for p in python3 python3.12 python3.11 python3.10; do \
	$$p -c '$(SUPPORTED)' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin

.PHONY: demo test lint setup

demo: setup
	$(BIN)/firstsight demo

test: setup lint
	$(BIN)/pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/installed
	firmware_cfg/install-libraries.sh
	$(BIN)/firstsight models export --if-missing
	$(BIN)/firstsight models export mobilenetv2 --if-missing

.venv/installed: pyproject.toml
	$(if $(PYTHON),,$(error Python 3.10, 3.11 or 3.12 is needed; name one with: make PYTHON=PATH))
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[cpu,realsense,workstation,dev]'
	touch $@
