# `make run` and `make test` set up .venv themselves, with or without a GPU.

PYTHON ?= python3
VENV ?= .venv
# What runs on the other versions of Python too.
PIPELINE_TESTS ?= tests/nlp tests/serving

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet

# 12 or 13, or empty with no card. CUDA 13 needs driver 580 and compute capability 7.5.
ifndef CUDA
CUDA := $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
	| awk -F', ' '/^[0-9]/ { found = 1; if ($$1 + 0 < 580 || $$2 + 0 < 7.5) old = 1 } \
		END { if (found) print (old ? 12 : 13) }')
endif

# The tests need PyTorch, and on PyPI 2.10 is the last for CUDA 12. With no card, a CPU build is enough.
TORCH ?= torch==$(if $(filter 12,$(CUDA)),2.10.0,2.13.0)

ifeq ($(CUDA),)
# With no card, CuPy and NVRTC are enough to compile every kernel.
CUPY := 'cupy-cuda12x>=14.0,<15' nvidia-cuda-nvrtc-cu12
else
CUPY := --editable '.[cuda$(CUDA)x]'
endif
OTHER_CUPY := cupy-cuda$(if $(filter 13,$(CUDA)),12,13)x

READY_TO_RUN := $(VENV)/.ready-to-run-$(or $(CUDA),cpu)
READY_TO_TEST := $(VENV)/.ready-to-test-$(or $(CUDA),cpu)

.PHONY: run test parity test-installs pin-release lint compiler

# For a pipeline and texts of your own: make run ARGS="en_core_web_sm texts.txt"
run: $(if $(CUDA),,compiler) $(READY_TO_RUN)
	$(BIN)/cuda-ops compare $(ARGS)

test: compiler $(READY_TO_TEST)
	$(BIN)/python -m pytest -n auto $(ARGS)

# Each op of a registered thinc backend against the float64 reference and NumpyOps: make parity BACKEND=CupyOps
parity: $(if $(CUDA),,compiler) $(READY_TO_TEST)
	PYTHONPATH=tests $(BIN)/python -m ops.parity $(or $(BACKEND),$(if $(CUDA),CudaOps,CudaEmulatorOps)) $(ARGS)

# The pipeline and serving tests on another Python, without PyTorch or Ray: make test-python3.14
test-python%: compiler $(VENV)-%/.ready-to-test
	$(VENV)-$*/bin/python -m pytest -p tests.light -n auto $(PIPELINE_TESTS) $(ARGS)

# Installs the project in fresh virtual environments, as its users do.
test-installs: compiler $(READY_TO_TEST)
	$(BIN)/python -m pytest -n 2 tests/installs $(ARGS)

# Adds a release to those whose API and saved files the tests keep working: make pin-release COMMIT=81f38f0
pin-release: compiler $(READY_TO_TEST)
	$(BIN)/python -m tests.releases $(COMMIT)

lint: $(READY_TO_TEST)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror \
		$(wildcard kernels/*.cu kernels/*.cuh ops_plugin/device/emulator/*.h ops_plugin/device/emulator/*.cpp)

compiler:
	@command -v g++ >/dev/null || { \
		echo "g++ is missing, and the kernel emulator is built with it." >&2; \
		echo "Debian, Ubuntu: apt-get install g++    Fedora: dnf install gcc-c++" >&2; exit 1; }

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10))' || { \
		echo "Python 3.10 or later is needed. Name one with: make PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

# Two CuPy packages overwrite each other's files, so the other one goes first.
define install_cupy
	@if $(BIN)/python -m pip show --quiet $(OTHER_CUPY) 2>/dev/null; then \
		$(BIN)/python -m pip uninstall --quiet --yes cupy-cuda12x cupy-cuda13x; rm -f $(VENV)/.ready-*; fi
	$(INSTALL) $(CUPY)
endef

$(READY_TO_RUN): setup.cfg Makefile | $(BIN)/pip
	$(INSTALL) --editable '.[spacy]'
	$(install_cupy)
	@touch $@

$(READY_TO_TEST): setup.cfg Makefile | $(BIN)/pip
	$(INSTALL) --editable '.[test]' '$(TORCH)'
	$(install_cupy)
	@touch $@ $(READY_TO_RUN)

.PRECIOUS: $(VENV)-%/bin/pip $(VENV)-%/.ready-to-test

# A version manager's shim can be on the path and still not run, so this tries the Python itself.
$(VENV)-%/bin/pip:
	if python$* -c '' 2>/dev/null; then python$* -m venv $(VENV)-$*; else \
		micromamba create --yes --quiet --prefix $(abspath $(VENV)-$*) \
			--override-channels --channel conda-forge python=$* pip; fi

$(VENV)-%/.ready-to-test: setup.cfg Makefile | $(VENV)-%/bin/pip
	$(VENV)-$*/bin/python -m pip install --quiet --editable '.[test-light]'
	@touch $@
