PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint reference bench faults

run: .venv/installed
	@echo "In another terminal, try: $(BIN)/pycron ls --state-dir .demo"
	@$(BIN)/pycron run examples/crontab.txt --state-dir .demo

test: .venv/with-test
	$(BIN)/pytest -n 4

lint: .venv/with-test .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The man pages, the completions and the manual's tables of flags and options.
reference: .venv/with-test
	$(BIN)/python man/generate.py

bench: .venv/with-bench
	$(BIN)/python -m benchmarks $(ARGS)

faults: .venv/with-test
	$(BIN)/python -m benchmarks faults $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@
