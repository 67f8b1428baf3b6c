# The quick tests and a first use, on the three systems. .ci/run has the other checks.
name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # some tests run the code of release 0.1
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install
        run: |
          python -m pip install uv
          uv pip install --system -c constraints.txt -e . --group test
      - name: Use it, with the system's own text encoding
        working-directory: ${{ runner.temp }}
        env:
          LUSSER_HOME: ${{ runner.temp }}/démo home
        run: |
          lusser demo --no-serve
          lusser report
          lusser export --output runs.parquet
          lusser backup backup
          LUSSER_HOME=restored lusser restore backup
          LUSSER_HOME=imported lusser import runs.parquet
      - name: Quick tests, and the dashboard's start
        env:
          PYTHONUTF8: "1"  # for the tests' own files; a test holds the source to naming encodings
        run: |
          pytest -q -n auto -m "not slow"
          pytest -q tests/dashboard/test_start.py
