PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test-fast test test-all lint

demo: .venv/base-installed
	$(BIN)/rollick train CartPole-v1

test-fast: TIER := not (learning or process or service)
test: TIER := not service
test-all: TIER :=

# Hundreds of tests start a process, and where Python may not write bytecode, each would compile Rollick anew.
test-fast test test-all: .venv/dev-installed
	$(BIN)/python -m compileall -q src tests/support
	$(BIN)/pytest -q -n auto --maxprocesses 8 -m "$(TIER)"

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[atari,data,envpool,export,mlflow,ray,sacred,storage,tensorboard,torch,traffic,video,dev]"
	touch $@
