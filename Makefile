PYTHON ?= python3
VENV ?= .venv
OUT ?= out
BIN := $(abspath $(VENV))/bin

# scripts/find_java.py links a suitable Java into the environment.
RUN := PATH="$(BIN):$$PATH" JAVA_HOME="$$($(BIN)/python scripts/find_java.py)"

.PHONY: demo lint test test-quick test-network test-stores cluster-demo dist test-oldest

demo: $(VENV)/.installed
	$(RUN) $(BIN)/ssmk demo --out $(OUT)/demo

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Where Python may not cache bytecode, each of the many subprocesses would compile the package again.
test: lint
	$(BIN)/python -m compileall -q ssmk_spark
	$(RUN) $(BIN)/pytest -q

test-quick: $(VENV)/.installed-dev
	$(BIN)/pytest -q -m "not spark and not slow" --ignore tests/commands --ignore tests/pipeline --ignore tests/test_manual.py

# The export of real networks, in an environment of its own, since it needs torch and two downloads.
# TORCH is the release that the export is tested with. Where pip is offered a CPU build of it, pip prefers that.
TORCH ?= torch==2.13.0
test-network: $(VENV)-network/.installed
	$(VENV)-network/bin/pytest -q tests/export

$(VENV)-network/.installed: pyproject.toml setup.py
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet '$(TORCH)' pytest rapidfuzz --editable '.[network]'
	touch $@

# The stores' tests against MinIO, gcp-storage-emulator and Azurite, which get an environment of their own.
test-stores: $(VENV)/.installed-dev $(VENV)-stores/.installed
	$(RUN) SSMK_EMULATORS=$(abspath $(VENV)-stores) $(BIN)/pytest -q tests/emulated

$(VENV)-stores/.installed: scripts/install_emulators.py
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet py-rattler gcp-storage-emulator==2026.7.19
	$(@D)/bin/python scripts/install_emulators.py
	touch $@

cluster-demo: $(VENV)/.installed
	$(RUN) $(BIN)/python scripts/local_cluster.py $(OUT)/cluster

dist: $(VENV)/.installed
	rm -rf build dist
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .
	$(BIN)/python -m ssmk_spark.spark.shipping dist/ssmk_spark.zip
	mkdir dist/jobs && cp jobs/*.py dist/jobs

# The tests on every dependency's lower bound, which includes Spark 3.5.
test-oldest: VENV := .venv-oldest
test-oldest: BIN := $(abspath .venv-oldest)/bin
test-oldest:
	$(PYTHON) -m venv $(VENV)
	sed -n 's/^    "\(.*\)>=\(.*\)",$$/\1==\2/p' pyproject.toml > $(VENV)/oldest.txt
	$(BIN)/pip install --quiet --constraint $(VENV)/oldest.txt --editable '.[dev]'
	PATH="$(BIN):$$PATH" $(BIN)/pytest -q

$(VENV)/.installed: pyproject.toml setup.py
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python scripts/find_java.py
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
