ifeq ($(OS),Windows_NT)  # in Git Bash or MSYS2
PYTHON ?= python
BIN := .venv/Scripts
else
PYTHON ?= python3
BIN := .venv/bin
endif
READY := .venv/.ready
EXTRAS := postgres,spark

# Without cached bytecode, every command would compile its libraries again.
unexport PYTHONDONTWRITEBYTECODE

# uv installs in seconds what takes pip a minute; pip remains for where uv cannot run.
install = { $(BIN)/uv pip install -q -p .venv -c constraints.txt $(1) \
	|| { $(BIN)/python -m pip install -q -U pip && $(BIN)/python -m pip install -q -c constraints.txt $(1); }; }

.PHONY: demo test test-rest test-lowest lint bench

demo: $(READY)
	$(BIN)/lusser demo

test: $(READY)-test
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m "not slow"

# Every test that the last `make test` did not pass. It needs ../shared and the programs that
# .ci/run installs, and a skip fails.
test-rest: $(READY)-full .venv-frameworks
	$(BIN)/pytest -q -n 2 --dist loadfile --rest --durations 15

# Sending, receiving and reading, with the lowest versions that pyproject.toml allows.
test-lowest: $(READY)
	$(BIN)/uv venv -q --clear -p $(BIN)/python .venv-lowest
	$(BIN)/uv pip install -q -p .venv-lowest --resolution lowest-direct -e .
	$(BIN)/uv pip install -q -p .venv-lowest pytest pytest-xdist pytest-timeout hypothesis
	.venv-lowest/bin/pytest -q -n 2 -m "not slow" -o cache_dir=.venv-lowest/cache \
		tests/collector/server/test_signals.py tests/collector/server/test_agent_logs.py \
		tests/cli/test_import_says.py tests/cli/test_demo.py

lint: $(READY)-full
	$(BIN)/ruff check
	$(BIN)/ruff format --check -q
	$(BIN)/mypy
	$(BIN)/lint-imports

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Lusser needs Python 3.11 or newer: try make PYTHON=python3.11")'
	@echo "Setting up .venv"
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install -q uv 2>/dev/null || true
	@$(call install,-e .)
	@touch $@

$(READY)-test: $(READY)
	@$(call install,--group test)
	@touch $@

$(READY)-full: $(READY)-test
	@$(call install,-e ".[$(EXTRAS)]" --group lint --group full)
	@touch $@

# LlamaIndex, Google ADK and CrewAI need older libraries than constraints.txt pins.
.venv-frameworks: tests/tracer/integrations/more/requirements.txt | $(READY)
	$(BIN)/uv venv -q --clear -p $(BIN)/python $@
	$(BIN)/uv pip install -q -p $@ -r $<
	@touch $@

# For an idle Linux machine with Chromium. For a part: make bench ONLY="mlflow step"
bench: $(READY)-full .venv-mlflow/bin/mlflow
	$(BIN)/python -m benchmarks.speed --mlflow .venv-mlflow/bin/mlflow $(if $(ONLY),--only $(ONLY))

.venv-mlflow/bin/mlflow:
	$(PYTHON) -m venv .venv-mlflow
	$(BIN)/uv pip install -q -p .venv-mlflow mlflow==3.18.2 || .venv-mlflow/bin/pip install -q mlflow==3.18.2
