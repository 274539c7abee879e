# Every target sets up what it needs in .venv.
PYTHON ?= python3
DATA ?= $(DALI_JIGSAW_TEST_DATA)/photos/train
BIN := .venv/bin

.PHONY: demo test-quick test test-all lint bench test-gpu test-windows

demo: .venv/installed
	$(BIN)/dali-jigsaw train

# The compiled operator is kept in build/, so only a change in plugins/ compiles it again.
test-quick: .venv/installed-dev
	TEST_CACHE="$(CURDIR)/build/test-cache" $(BIN)/pytest -n 2 -q -m "not gpu and not slow and not heavy"

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadgroup -m "not gpu and not slow"

test-all: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadgroup -m "not gpu"

# Needs micromamba. It installs Wine if that is missing.
test-windows: .venv/installed-dev
	$(BIN)/pytest -o addopts= tests/windows

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# make bench DATA=folder/of/jpegs [BEFORE=commit]
bench: .venv/installed-dev
	$(BIN)/python -m compare "$(DATA)" $(if $(BEFORE),--before "$(BEFORE)")

# In .venv if that is set up; else offline in $(PYTHON), if that has what the package imports.
test-gpu:
	@if [ ! -e .venv/installed-dev ] && $(PYTHON) -c "from dali_jigsaw import JigsawLoader" 2>/dev/null; \
	then $(PYTHON) -m tests.gpu_report; \
	else $(MAKE) .venv/installed-dev && $(BIN)/python -m tests.gpu_report; fi

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@ .venv/installed
