# Every target sets up what it needs in .venv.
PYTHON ?= python3
DATA ?= $(DALI_JIGSAW_TEST_DATA)/photos/train
BIN := .venv/bin

.PHONY: demo test lint bench test-gpu

demo: .venv/installed
	$(BIN)/dali-jigsaw train

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadgroup -m "not gpu"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# make bench DATA=folder/of/jpegs
bench: .venv/installed
	$(BIN)/python -m compare "$(DATA)"

test-gpu: .venv/installed-dev
	$(BIN)/python -m tests.gpu_report

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[nvcc]"
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[nvcc,dev]"
	touch $@ .venv/installed
