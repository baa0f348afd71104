# Every target sets up what it needs in .venv.
#   make test PYTHON=python3.13     choose the interpreter
#   make test ARGS='-k swim -x'     pass arguments on (also for the other targets)

PYTHON ?= python3
VENV ?= .venv
JOBS ?= 6
ARGS ?=
TESTS :=
MARKS := not rig and not slow
SCIENCE_MARKS ?= not rig
NEWEST := 3.15
NEWEST_TESTS ?= tests/capture tests/pool tests/runs/test_replay.py

BIN := $(abspath $(VENV))/bin
# Without cached bytecode, each of a run's many processes would compile swimpool anew.
RUN := PATH="$(BIN):$$PATH" PYTHONDONTWRITEBYTECODE=
# An idle process takes over waiting tests, so that none is left alone with several long ones.
PYTEST := $(RUN) python -m pytest -n $(JOBS) --dist worksteal
INSTALL := "$(BIN)/python" -m pip install --quiet --disable-pip-version-check
# pip would compile on one CPU, and the libraries' own tests too. As there, a file may fail.
COMPILE := "$(BIN)/python" -W ignore -m compileall -qq -j0 -x 'site-packages/.*/tests/' \
    "$(VENV)/lib" || true

.PHONY: help demo test test-slow test-science test-newest test-rigs test-hdfs lint bench soak clean always

help:
	@echo "make demo           run a sweep on four local peers"
	@echo "make test           run most tests; these need neither root nor large libraries"
	@echo "make test-slow      run the tests that take seconds of CPU each"
	@echo "make test-science   run the tests of edits, long calls, torch, JAX, numba and the like"
	@echo "make test-newest    run the capture, pool and replay tests on Python $(NEWEST)"
	@echo "make test-rigs      run the tests on real schedulers (needs root and Debian)"
	@echo "make test-hdfs      run the tests on a real HDFS (needs root, Debian and micromamba)"
	@echo "make lint           check style, types and the layers of imports"
	@echo "make bench          measure speed"
	@echo "make soak           run the churn simulator at length"
	@echo "make clean          remove the environments and the caches"

demo: $(VENV)/plain
	$(RUN) python examples/demo.py $(ARGS)

test: $(VENV)/full
	$(PYTEST) -m '$(MARKS)' $(TESTS) $(ARGS)

test-slow: $(VENV)/full
	$(PYTEST) -m 'slow and not rig' $(ARGS)

test-science: $(VENV)/science
	$(PYTEST) -m '$(SCIENCE_MARKS)' tests/science $(ARGS)

# This is `make test` in an environment of its own. Where the PATH has no such Python, micromamba
# installs one beside that environment.
test-newest:
	@python=python$(NEWEST); \
	if ! $$python -c '' 2>/dev/null; then \
	    python="$(abspath $(VENV))-python$(NEWEST)/bin/python"; \
	    [ -x "$$python" ] || command -v micromamba >/dev/null || { \
	        echo "make test-newest needs python$(NEWEST), or micromamba to get it from conda-forge."; \
	        echo "Neither is on the PATH. Install one of them, and try again."; exit 1; } >&2; \
	    [ -x "$$python" ] || micromamba create --quiet --yes --channel conda-forge \
	        --prefix "$${python%/bin/python}" python=$(NEWEST) || exit; \
	fi; \
	$(MAKE) --no-print-directory test PYTHON="$$python" VENV="$(VENV)-newest" \
	    MARKS='not rig' TESTS='$(NEWEST_TESTS)'

test-rigs: $(VENV)/full
	tests/rigs/install.sh
	$(PYTEST) -m rig $(ARGS)

test-hdfs: $(VENV)/full
	RIG_PYTHON="$(BIN)/python" tests/rigs/hdfs.sh --install
	$(RUN) python -m pytest -m rig tests/hdfs $(ARGS)

lint: $(VENV)/full
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy -p swimpool
	$(RUN) lint-imports --no-cache --no-logo

bench: $(VENV)/rivals
	$(RUN) python bench/run.py $(ARGS)

soak: $(VENV)/full
	$(RUN) python -m swimpool.sims.soak $(ARGS)

clean:
	rm -rf "$(VENV)" "$(VENV)-newest" "$(VENV)-python$(NEWEST)"
	rm -rf .mypy_cache .pytest_cache .ruff_cache .hypothesis swimpool.egg-info

$(VENV)/plain: $(VENV)/interpreter pyproject.toml
	$(INSTALL) -e .
	@touch $@

$(VENV)/full: $(VENV)/interpreter pyproject.toml
	$(INSTALL) --no-compile -e '.[test,lint]'
	@$(COMPILE)
	@touch $@ $(VENV)/plain

$(VENV)/science: $(VENV)/full
	$(INSTALL) --no-compile -e '.[science]'
	@$(COMPILE)
	@touch $@

$(VENV)/rivals: $(VENV)/full
	$(INSTALL) -e '.[bench]'
	@touch $@

# This file says what the environment was made from, and where. It is rewritten, and everything is
# installed again, only when that changes.
$(VENV)/interpreter: always
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	    echo "swimpool needs Python 3.11 or later, but '$(PYTHON) --version' says:"; \
	    $(PYTHON) --version; \
	    echo "Name another one, as in: PYTHON=python3.13 make $(MAKECMDGOALS)"; exit 1; } >&2
	@wanted="$$($(PYTHON) -c 'import sys; print(sys.base_prefix, sys.version)') $(BIN)"; \
	[ "$$wanted" != "$$(cat $@ 2>/dev/null)" ] || exit 0; \
	$(PYTHON) -c 'import venv, ensurepip' 2>/dev/null || { \
	    echo "$(PYTHON) has no working venv module."; \
	    echo "On Debian and Ubuntu, install it with: apt-get install python3-venv"; exit 1; } >&2; \
	[ ! -e "$(VENV)" ] || [ -e "$(VENV)/pyvenv.cfg" ] || { \
	    echo "$(VENV) is not a virtual environment. Move it away, or set VENV."; exit 1; } >&2; \
	base="$$($(PYTHON) -c 'import os, sys; print(os.path.realpath(sys.executable))')"; \
	echo "Making $(VENV) with $$base"; \
	"$$base" -m venv --clear "$(VENV)" && echo "$$wanted" >$@
