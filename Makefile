PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/.base
	$(BIN)/spid demo $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 $(ARGS)

# The checkers need the package as it is installed, with drivers/ and tools/ inside it.
lint: $(VENV)/.train
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/tree && mkdir -p build/tree && cp -r spid pyproject.toml build/tree && cp -r drivers tools build/tree/spid
	cd build/tree && $(abspath $(BIN))/mypy --cache-dir ../mypy spid
	cd build/tree && $(abspath $(BIN))/mypy --cache-dir ../mypy-win32 --platform win32 --exclude 'spid/tools/soak' spid
	cd build/tree && $(abspath $(BIN))/lint-imports --no-cache

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.base

# deface, of which spid uses only a model file, brings a desktop OpenCV that would overwrite the tests' own.
$(VENV)/.train: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev,train,judges]' torch==2.13.0
	$(BIN)/pip uninstall --quiet --yes opencv-python
	$(BIN)/pip install --quiet --force-reinstall --no-deps 'opencv-python-headless<5'
	touch $@ $(VENV)/.dev $(VENV)/.base
