PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test-fast test test-all test-lowest lint

demo: .venv/base-installed
	$(BIN)/rollick train CartPole-v1

FAST := not (learning or process or slow or service)
test-fast: TIER := $(FAST)
test: TIER := not (slow or service)
test-all: TIER :=

# Where Python may not write bytecode, every process that a test starts would compile Rollick anew.
unexport PYTHONDONTWRITEBYTECODE

# tests/conftest.py puts the longest groups of tests first, and xdist is to keep that order.
test-fast test test-all: .venv/dev-installed
	$(BIN)/pytest -q -n auto --maxprocesses 8 --no-loadscope-reorder -m "$(TIER)"

# Quick ones that need no torch, and between them use every dependency.
LOWEST_TESTS := tests/envs/test_gym_envs.py tests/envs/test_gym_vector.py tests/config/test_layering.py \
	tests/data/test_replay.py tests/data/test_returns.py tests/runs/test_folder.py tests/training/test_resume.py \
	tests/remote/test_outages.py tests/cli/test_exit_status.py

test-lowest: .venv/lowest/installed
	.venv/lowest/bin/pytest -q -m "$(FAST)" -k "not torch" $(LOWEST_TESTS)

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

# Each dependency is at its lower bound, apart from Numba, whose compiled kernels are then shared with the other tests.
.venv/lowest/installed: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv --clear .venv/lowest
	sed -n '/^dependencies/,/^]/s/^ *"\(.*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml | grep -v numba > .venv/lowest/pins.txt
	.venv/lowest/bin/python -m pip install -q -c .venv/lowest/pins.txt -e . fsspec hypothesis pettingzoo pytest pytest-xdist
	touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[atari,data,envpool,export,mlflow,ray,sacred,storage,tensorboard,torch,traffic,video,wandb,dev]"
	touch $@
