# Every target does its own set-up in .venv. Choose the interpreter with PYTHON=path.

PYTHON ?= python3 python3.13 python3.12 python3.11
WORKERS ?= 3
CLEARWAY_STRESS_SECONDS ?= 60

BIN := .venv/bin
QUIETLY := --quiet --disable-pip-version-check
INSTALL := $(BIN)/python -m pip install $(QUIETLY) --no-deps
RUNTIME := .venv/.runtime-installed
DEV := .venv/.dev-installed

.PHONY: test-install test-django-latest bench bench-scale help demo test lint stress chaos pins

help:
	@echo 'make demo [CSV=path]   run the weather example'
	@echo 'make test [ARGS=...]   run the tests on every database that is installed'
	@echo 'make test-django-latest   the Django tests again, on Python 3.13 and Django 6.1'
	@echo 'make test-install      install from a wheel and from git, and run the example'
	@echo 'make lint              check style, formatting, types and import layers'
	@echo 'make stress            run the stress tests at full length'
	@echo 'make chaos [ARGS=...]  run workers under every fault (some need root)'
	@echo 'make bench             compare speeds with other engines; bench-scale for the rest'
	@echo 'make pins [ARGS=-U]    rewrite requirements/*.txt (needs uv)'

# A database server needs its driver, and only the development pins have those.
demo: $(if $(filter-out sqlite%,$(CLEARWAY_DATABASE_URL)),$(DEV),$(RUNTIME))
	@$(BIN)/python examples/weather/demo.py $(if $(CSV),"$(CSV)")

test: $(DEV)
	$(BIN)/python -m pytest -n $(WORKERS) $(ARGS)

test-install: $(BIN)/pip
	tests/release/install.sh $(abspath $(BIN))/python

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

stress: $(DEV)
	CLEARWAY_STRESS_SECONDS=$(CLEARWAY_STRESS_SECONDS) $(BIN)/python -m pytest tests/stress -s $(ARGS)

chaos: $(DEV)
	CLEARWAY_CHAOS=all $(BIN)/python -m pytest tests/chaos -n $(WORKERS) -rs $(ARGS)

UV ?= uv
COMPILE := $(UV) pip compile --quiet --universal --python-version 3.11 --no-annotate \
	--custom-compile-command 'make pins' pyproject.toml requirements/build.in

pins:
	$(COMPILE) requirements/dev.in --all-extras -o requirements/dev.txt $(ARGS)
	$(COMPILE) -c requirements/dev.txt -o requirements/runtime.txt

# The target is pip, not python: a venv that failed half way has only the latter.
$(BIN)/pip:
	@for python in $(PYTHON); do \
		if "$$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then \
			echo "Creating .venv with $$("$$python" --version)"; \
			exec "$$python" -m venv .venv; \
		fi; \
	done; \
	found=$$($(firstword $(PYTHON)) --version 2>&1) || found=none; \
	echo "Clearway needs Python 3.11 or newer (found: $$found)." >&2; \
	echo "Install one, or name it: make $(MAKECMDGOALS) PYTHON=/path/to/python3.11" >&2; \
	exit 1

$(RUNTIME): requirements/runtime.txt pyproject.toml | $(BIN)/pip
	@echo 'Installing Clearway and its libraries into .venv'
	@$(INSTALL) -r requirements/runtime.txt
	@$(INSTALL) --no-build-isolation --editable .
	@touch $@

$(DEV): requirements/dev.txt $(RUNTIME)
	@echo 'Installing the database drivers and development tools into .venv'
	@$(INSTALL) --no-compile -r requirements/dev.txt
	@touch $@

# The peers need Python 3.12 or newer, and get a venv of their own.
BENCH := .venv-bench/bin/python

bench: .venv-bench/.installed
	$(BENCH) benchmarks/suite.py $(ARGS)

bench-scale: .venv-bench/.installed
	$(BENCH) benchmarks/scale.py $(ARGS)

.venv-bench/.installed: benchmarks/requirements.txt requirements/runtime.txt | .venv-bench/bin/pip
	$(BENCH) -m pip install $(QUIETLY) \
		-r benchmarks/requirements.txt -c requirements/runtime.txt --editable ".[web]"
	@touch $@

# Django 6.1 and django-goals need Python 3.12 or newer too.
LATEST := .venv-latest/bin/python

test-django-latest: .venv-latest/.installed
	$(LATEST) -m pytest -n $(WORKERS) tests/django tests/examples/test_django_shop.py -rs $(ARGS)

.venv-latest/.installed: requirements/dev.txt pyproject.toml | .venv-latest/bin/pip
	@$(LATEST) -m pip install $(QUIETLY) --no-deps --no-compile -r requirements/dev.txt django-goals==0.8.0
	@$(LATEST) -m pip install $(QUIETLY) --no-deps --no-build-isolation --editable .
	@touch $@

.PRECIOUS: .venv-%/bin/pip
.venv-%/bin/pip:
	@for python in python3.13 $(wildcard $(HOME)/.pyenv/versions/3.13*/bin/python) $(PYTHON); do \
		if "$$python" -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; then \
			exec "$$python" -m venv .venv-$*; \
		fi; \
	done; \
	echo 'This needs Python 3.12 or newer: make $(MAKECMDGOALS) PYTHON=/path/to/python3.13' >&2; \
	exit 1
