# Needs Python 3.11 or newer. uv is installed into .tools, and builds .venv from the lock file.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin

.PHONY: demo test lint environment

demo: $(UV)
	$(UV) sync --quiet --locked --inexact --no-dev --python $(PYTHON)
	$(BIN)/driftrounds demo
	@echo "In this checkout, the command is $(BIN)/driftrounds"

test: environment
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: environment
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

environment: $(UV)
	$(UV) sync --quiet --locked --inexact --python $(PYTHON) $(EXTRAS)

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet --disable-pip-version-check 'uv>=0.9'
