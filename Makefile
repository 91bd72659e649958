PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test-fast test test-all lint

demo: .venv/base-installed
	$(BIN)/rollick train CartPole-v1

test-fast: TIER := not (learning or process or slow or service)
test: TIER := not (slow or service)
test-all: TIER :=

# Where Python may not write bytecode, every process that a test starts would compile Rollick anew.
unexport PYTHONDONTWRITEBYTECODE

# tests/conftest.py puts the longest groups of tests first, and xdist is to keep that order.
test-fast test test-all: .venv/dev-installed
	$(BIN)/pytest -q -n auto --maxprocesses 8 --no-loadscope-reorder -m "$(TIER)"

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
