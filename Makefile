# Needs Python 3.11 or later. Choose one with `make run PYTHON=python3.12`, and pass flags with ARGS.
VENV ?= .venv
BIN := $(VENV)/bin
RECENT := import sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11 python; do \
	$$name -c '$(RECENT)' 2>/dev/null && echo $$name && exit; done; echo python3)

.PHONY: help install install-dev run test test-quick test-postgres lint bench messages

help:
	@echo 'make run     start Memorybase; flags go in ARGS, as in: make run ARGS="--demo --port 8080"'
	@echo 'make test    run the tests'
	@echo 'make test-quick   run the fast ones, which need no server or browser, in under two minutes'
	@echo 'make test-postgres   run those that touch storage again, on a PostgreSQL with pgvector from the PATH'
	@echo 'make lint    check style, types, imports and migrations'
	@echo 'make bench   measure search'
	@echo "make messages   update and compile the dashboard's translations; needs gettext"
	@echo 'make install   set up $(VENV) with what running needs, as `make run` does first'
	@echo 'make install-dev   add the tools for tests and linting, as the other targets do first'

run: install
	@exec $(BIN)/memorybase serve $(ARGS)

test: install-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

test-quick: install-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile -m "not (server or browser or slow or hypothesis)" $(ARGS)

test-postgres: install-dev
	TEST_DATABASE=postgresql $(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	DJANGO_SETTINGS_MODULE=tests.settings $(BIN)/python manage.py makemigrations --check --dry-run

bench: install-dev
	$(BIN)/python -m benchmarks.search $(ARGS)

messages: install-dev
	$(BIN)/python -m tools.catalogues

# The extras that the settings call for, in the environment or in the .env file.
SETTINGS = { env; cat "$${MEMORYBASE_ENV_FILE:-.env}" 2>/dev/null; }
install: EXTRAS = $$($(SETTINGS) | sed -n -E -e 's/^(export )?DATABASE_URL=.?(postgres).*/\2/p' \
	-e 's/^(export )?MEMORYBASE_LLM_PROVIDER=.?(aws_)?(azure|bedrock).*/\3/p')
install-dev: EXTRAS = dev

PIP = $(BIN)/python -m pip install --disable-pip-version-check --quiet -c constraints.txt
PLATFORM = import platform as p; \
	system = p.mac_ver()[0] and "macOS " + p.mac_ver()[0] or p.system() + " with " + (" ".join(p.libc_ver()).strip() or "musl"); \
	print(f"Python {p.python_version()} on {system} ({p.machine()})")
# The record is written last, and names this folder, since a virtual environment cannot be moved.
WANTED = { pwd -P; cat pyproject.toml constraints.txt; }

# onnxruntime goes first: it has the fewest builds, and pip would compile other packages before it found that out.
# After a failure, six tells whether the package index answers at all, since one build of it suits every platform.
install install-dev:
	@set -e; \
	fail() { printf '%s\n' "$$@" >&2; exit 1; }; \
	extras=$$(echo $(EXTRAS) | tr ' ' ,); \
	if $(WANTED) | cmp -s - $(VENV)/installed && $(BIN)/python -c '' 2>/dev/null && [ ! -e $(VENV)/installing ]; then \
		missing=; for extra in $(EXTRAS); do grep -qsx "$$extra" $(VENV)/extras || missing=yes; done; \
		[ -n "$$missing" ] || exit 0; \
	else \
		rm -f $(VENV)/extras; \
	fi; \
	if ! $(BIN)/pip --version >/dev/null 2>&1 || ! $(BIN)/python -c '$(RECENT)' || [ -e $(VENV)/installing ] || \
		{ [ -e $(VENV)/installed ] && [ "$$(head -n 1 $(VENV)/installed)" != "$$(pwd -P)" ]; }; then \
		$(PYTHON) -c '$(RECENT)' 2>/dev/null || \
			fail "Memorybase needs Python 3.11 or later. Install it, or name it: make PYTHON=/path/to/python3"; \
		$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null || \
			fail "$(PYTHON) cannot make virtual environments. On Debian or Ubuntu: apt install python3-venv"; \
		$(PYTHON) -m venv --clear $(VENV); \
	fi; \
	echo "Installing Memorybase's packages$${extras:+ with the extras $$extras} into $(VENV). The first time takes a few minutes."; \
	touch $(VENV)/installing; \
	has_runtime=; \
	if { $(PIP) --no-deps onnxruntime && has_runtime=yes && $(PIP) -e ".$${extras:+[$$extras]}"; } 2>$(VENV)/pip.log; then \
		$(WANTED) > $(VENV)/installed; \
		printf '%s\n' $(EXTRAS) >> $(VENV)/extras; \
		rm $(VENV)/installing; \
		exit 0; \
	fi; \
	if grep -q 'SOCKS support' $(VENV)/pip.log; then \
		rm $(VENV)/installing; \
		fail "pip cannot use the SOCKS proxy that ALL_PROXY or HTTPS_PROXY names." \
			"For the install, set HTTPS_PROXY to an http:// proxy, or unset both, in upper and lower case."; \
	fi; \
	tail -n 20 $(VENV)/pip.log >&2; \
	if ! $(PIP) --dry-run --ignore-installed --no-deps --retries 0 six >/dev/null 2>&1; then \
		rm $(VENV)/installing; \
		fail "The package index could not be reached. Check the connection and any proxy, then try again."; \
	fi; \
	platform=$$($(BIN)/python -c '$(PLATFORM)'); \
	if [ -z "$$has_runtime" ] && grep -q -E 'No matching distribution|ResolutionImpossible' $(VENV)/pip.log; then \
		fail "Memorybase cannot be installed for $$platform: $$(grep '^onnxruntime=' constraints.txt) has no build for it." \
			"It needs Python 3.11 to 3.14, on Linux with glibc 2.28 or later, or on macOS 14 or later with Apple silicon." \
			"Name another Python, as in 'make run PYTHON=python3.13', or use 'docker compose up --build'."; \
	fi; \
	fail "The packages could not be installed for $$platform. The index answers, so the cause is in pip's message above."
