# Needs Python 3.11 or later. Choose one with `make run PYTHON=python3.12`, and pass flags with ARGS.
VENV ?= .venv
BIN := $(VENV)/bin
RECENT := import sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11 python; do \
	$$name -c '$(RECENT)' 2>/dev/null && echo $$name && exit; done; echo python3)

.PHONY: help install run test test-postgres lint bench messages

help:
	@echo 'make run     start Memorybase; flags go in ARGS, as in: make run ARGS="--demo --port 8080"'
	@echo 'make test    run the tests'
	@echo 'make test-postgres   run those that touch storage again, on a PostgreSQL with pgvector from the PATH'
	@echo 'make lint    check style, types, imports and migrations'
	@echo 'make bench   measure search'
	@echo "make messages   update and compile the dashboard's translations; needs gettext"
	@echo 'Each first sets up $(VENV) if need be, which is all that `make install` does.'

run: install
	@exec $(BIN)/memorybase serve $(ARGS)

test: install
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

test-postgres: install
	TEST_DATABASE=postgresql $(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	DJANGO_SETTINGS_MODULE=tests.settings $(BIN)/python manage.py makemigrations --check --dry-run

bench: install
	$(BIN)/python -m benchmarks.search $(ARGS)

messages: install
	$(BIN)/python -m tests.dashboard.catalogues

# The record is written last, and names this folder, since a virtual environment cannot be moved.
WANTED = { pwd -P; cat pyproject.toml constraints.txt; }
install:
	@set -e; \
	if $(WANTED) | cmp -s - $(VENV)/installed && $(BIN)/python -c '' 2>/dev/null; then exit; fi; \
	if ! $(BIN)/pip --version >/dev/null 2>&1 || ! $(BIN)/python -c '$(RECENT)'; then \
		$(PYTHON) -c '$(RECENT)' 2>/dev/null || { \
			echo "Memorybase needs Python 3.11 or later. Install it, or name it: make PYTHON=/path/to/python3" >&2; \
			exit 1; }; \
		$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null || { \
			echo "$(PYTHON) cannot make virtual environments. On Debian or Ubuntu: apt install python3-venv" >&2; \
			exit 1; }; \
		$(PYTHON) -m venv --clear $(VENV); \
	elif [ -e $(VENV)/installing ] || { [ -e $(VENV)/installed ] && [ "$$(head -n 1 $(VENV)/installed)" != "$$(pwd -P)" ]; }; then \
		$(PYTHON) -m venv --clear $(VENV); \
	fi; \
	echo "Installing Memorybase's packages into $(VENV). The first time takes a few minutes."; \
	touch $(VENV)/installing; \
	$(BIN)/python -m pip install --disable-pip-version-check --quiet -c constraints.txt -e '.[dev]' || { \
		echo "The packages could not be installed. Check the connection and pip's message above, then try again." >&2; \
		exit 1; }; \
	$(WANTED) > $(VENV)/installed; \
	rm $(VENV)/installing
