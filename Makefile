PYTHON ?= python3
BIN = .venv/bin

.PHONY: run test test-all lint chaos bench

run: .venv/requirements.installed
	@exec $(BIN)/python manage.py up $(ARGS)

test: .venv/requirements-dev.installed
	@$(BIN)/python -m tests --main $(ARGS)

test-all: .venv/requirements-dev.installed
	@$(BIN)/python -m tests $(ARGS)

lint: .venv/requirements-dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python manage.py check --settings tests.shop.settings --fail-level WARNING
	$(BIN)/python manage.py makemigrations --settings tests.shop.settings --check --dry-run

chaos: .venv/requirements-dev.installed
	$(BIN)/python -m benchmarks.chaos $(ARGS)

bench: .venv/requirements-dev.installed
	$(BIN)/python -m benchmarks.compare $(ARGS)

.venv/%.installed: %.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
