# orjson has no build for Python 3.15 yet, so the version in .python-version is taken where it is installed.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --constraint constraints.txt
RUNNABLE := .venv/.runnable
INSTALLED := .venv/.installed
# Torch's default build brings gigabytes of CUDA libraries, which are of no use without NVIDIA's driver.
# `make install CUDA=yes` takes it regardless.
CUDA ?= $(wildcard /proc/driver/nvidia/version)$(shell command -v nvidia-smi)
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu

.PHONY: install demo test lint faults bench lock

install: $(INSTALLED)

$(RUNNABLE): pyproject.toml constraints.txt .python-version
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "Meshcast needs Python 3.14 or later: run make PYTHON=/path/to/it.")'
	$(PYTHON) -m venv --clear .venv
ifeq ($(CUDA),)
	@$(PIP) --no-deps --retries 1 --timeout 15 --index-url $(TORCH_CPU_INDEX) torch 2>.venv/torch-cpu.log \
		|| echo "Torch's CPU build could not be fetched (see .venv/torch-cpu.log), so its default build is installed."
endif
	$(PIP) --editable .
	@touch $@

$(INSTALLED): $(RUNNABLE)
	$(PIP) --editable '.[dev]'
	@touch $@

demo: $(RUNNABLE)
	@exec $(BIN)/meshcast demo

# The tests on Kafka mostly wait, so four at a time suit even two cores. In order of name, they come
# between those that compute.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

faults: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -m slow --numprocesses 4 --dist worksteal

bench: install
	$(BIN)/python -m benchmarks

# Pins what .venv holds now, for either of torch's builds. Torch pins its CUDA libraries for each platform.
lock:
	$(BIN)/python -m pip freeze --exclude-editable | grep -viE '^(nvidia-|cuda-|triton=)' | sed 's/+cpu$$//' > constraints.txt
