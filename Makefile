# Every target sets up .venv first. They need Python 3.11 or newer, make and a C compiler.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-oldest test-newest lint

demo: .venv/installed
	$(BIN)/opsched demo

# Many tests start a process, which would compile the source again if Python may not cache it.
test: .venv/installed-dev
	$(BIN)/python -m compileall -q opsched
	$(BIN)/pytest -n auto

test-slow: .venv/installed-dev
	$(BIN)/pip install --quiet -e ".[zig]"
	$(BIN)/pytest -n auto -m slow
	$(if $(wildcard tutorials/*.ipynb),$(BIN)/pytest -n auto --nbmake tutorials)

# The quick tests with the lowest versions that pyproject.toml allows, or with the latest releases.
# `make test-newest PYTHON=python3.14` also takes another Python.
RESOLUTION_oldest := lowest-direct
RESOLUTION_newest := highest
test-oldest test-newest: test-%: | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --no-python-downloads --python $(PYTHON) .venv/$*
	$(BIN)/uv pip install --quiet --python .venv/$* --resolution $(RESOLUTION_$*) \
	  -e ".[cluster,onnxruntime,reports,search,tflite,web]"
	$(BIN)/uv pip install --quiet --python .venv/$* ai-edge-litert hypothesis playwright pytest-xdist
	.venv/$*/bin/pytest -n auto

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/installed-dev: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	touch $@ .venv/installed
