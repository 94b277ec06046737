PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# uv finds the Python that .python-version names, or downloads it. Without a uv on the path, one is put in .uv.
UV := $(shell uv --version >/dev/null 2>&1 && command -v uv || echo "$(CURDIR)/.uv/bin/uv")
INSTALL = "$(UV)" pip install --quiet --python $(BIN)/python --upgrade --editable
# Without their cached bytecode, the tests' many processes would each compile the libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint types types-win32 uv

demo: $(VENV)/.base
	$(BIN)/spid demo $(ARGS)

test: $(VENV)/.dev
	UV="$(UV)" OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 $(ARGS)

lint: $(VENV)/.train
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(MAKE) --no-print-directory -j 2 types types-win32

types: $(VENV)/.train
	$(BIN)/mypy

# Not the commands or the tools: they lead to PyTorch, whose types take minutes.
types-win32: $(VENV)/.train
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 spid/service spid/client spid/camera spid/core drivers/spid_drivers

# From another folder, since pyenv's python3 refuses to start beside a .python-version that it lacks.
# The uv program needs no Python, so an old python3 may fetch it too.
uv:
	@test -x "$(UV)" || \
	(cd / && $(PYTHON) -m pip install --quiet --ignore-requires-python --only-binary :all: --target "$(CURDIR)/.uv" uv) || \
	{ echo "$(PYTHON) could not fetch uv with pip; install uv, or a recent pip (on Debian, python3-pip)" >&2; exit 1; }

$(VENV)/.python: .python-version | uv
	"$(UV)" venv --quiet --clear --seed --python $$(cat .python-version) $(VENV)
	touch $@

$(VENV)/.base: pyproject.toml $(VENV)/.python
	$(INSTALL) .
	touch $@

$(VENV)/.dev: pyproject.toml $(VENV)/.python
	$(INSTALL) '.[dev]'
	touch $@ $(VENV)/.base

$(VENV)/.train: pyproject.toml $(VENV)/.python
	$(INSTALL) '.[dev,train,judges]'
	touch $@ $(VENV)/.dev $(VENV)/.base
