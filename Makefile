PYTHON ?= python3
BIN := .venv/bin

# With this set, each of pytest's workers would compile every test and plugin in every run.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test quick lint reference bench faults simulate rule mutants bundle test-bundle images

run: .venv/installed
	@echo "In another terminal, try: $(BIN)/pycron ls --state-dir .demo"
	@$(BIN)/pycron run examples/crontab.txt --state-dir .demo

# Most tests with real processes spend their time waiting, so there are more workers than cores.
# Each takes one test at a time, which keeps them all busy to the end.
test: .venv/with-test
	$(BIN)/pytest -n 8 --maxschedchunk 1 $(ARGS)

# The unit and simulation tests, which keep a core busy and seldom wait.
quick: .venv/with-test
	$(BIN)/pytest -n 2 --dist worksteal tests/unit tests/simulation $(ARGS)

lint: .venv/with-test .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The man pages, the completions and the manual's tables of flags and options.
reference: .venv/with-test
	$(BIN)/python man/generate.py

# dist/pycron-linux-ARCH.tar.gz, which needs nothing where it is unpacked.
bundle:
	$(PYTHON) bundle/build.py

test-bundle: bundle .venv/with-test
	$(BIN)/pytest tests/bundle/check_bundle.py

# Builds examples/images and sees a job run in each. Needs root, buildah and debootstrap.
images:
	$(PYTHON) examples/images/run.py $(ARGS)

bench: .venv/with-bench
	$(BIN)/python -m benchmarks $(ARGS)

faults: .venv/with-test
	$(BIN)/python -m benchmarks faults $(ARGS)

# Breaks the core, the commit rule, the trust checks and the dashboard's guard in small ways, and
# counts how many the tests notice.
# ARGS go to `mutmut run`, as in ARGS="--max-children 1 'pycron.core.due.*'".
MUTMUT := SIMULATE_LONG=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(BIN)/python -m mutmut

mutants: .venv/with-mutants
	rm -rf mutants
	$(MUTMUT) run $(ARGS)
	@$(BIN)/python -c "$$MUTANTS_REPORT"

define MUTANTS_REPORT
import json, pathlib
from mutmut.mutation.diff_apply import get_diff_for_mutant
from mutmut.stats import status_by_exit_code

killed = total = 0
with open("mutants/survivors.diff", "w") as survivors:
    for meta in sorted(pathlib.Path("mutants").rglob("*.py.meta")):
        path = meta.relative_to("mutants").with_suffix("")
        codes = json.loads(meta.read_text())["exit_code_by_key"]
        tried = {name: status_by_exit_code[code] for name, code in codes.items() if code is not None}
        alive = [name for name in tried if tried[name] not in ("killed", "timeout")]
        for name in alive:
            print(f"# {name}: {tried[name]}", get_diff_for_mutant(name, path=path), "", sep="\n", file=survivors)
        if tried:
            print(f"{len(tried) - len(alive):5} of {len(tried):4}  {path}")
        killed, total = killed + len(tried) - len(alive), total + len(tried)
print(f"Killed {killed} of {total} ({killed / total:.1%}). The rest are in mutants/survivors.diff")
endef
export MUTANTS_REPORT

# A cluster under seeded faults. Without SEED, it starts from a new one each time, and every seed
# of the other long simulations runs first.
STEPS ?= 1000000
SEED ?= $(shell date +%s)
simulate: .venv/with-test
ifeq ($(origin SEED),file)
	SIMULATE_LONG=1 $(BIN)/pytest -q -n 2 --dist worksteal tests/simulation --ignore tests/simulation/cluster
endif
	SIMULATE_STEPS=$(STEPS) SIMULATE_SEED=$(SEED) \
		$(BIN)/pytest -qs --tb=short tests/simulation/cluster/test_cluster.py -k promises

# The rule for undone work, checked against a model of it at every step.
rule: .venv/with-test
	SIMULATE_STEPS=$(STEPS) SIMULATE_SEED=$(SEED) \
		$(BIN)/pytest -qs --tb=short tests/simulation/rule/test_rule.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@
