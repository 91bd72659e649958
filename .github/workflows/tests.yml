name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # .ci/run has the whole suite, which also needs servers and other projects' files.
  portable:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install ".[storage,torch]" hypothesis pettingzoo pytest pytest-xdist scipy
      - run: python -m pytest -q tests/kernels/test_matmul.py tests/kernels/test_functions.py tests/kernels/test_random.py tests/data/test_returns.py tests/data/test_replay.py tests/test_platforms.py
