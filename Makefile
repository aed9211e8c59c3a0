PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
WORKERS ?= 6

.PHONY: collective demo test test-long lint types docs prove accept slurm-releases soak kills fabric bench

demo: $(VENV)/.ready
	$(BIN)/pytest --site lab -n $(WORKERS)

test: $(VENV)/.ready
	$(BIN)/pytest tests -n 4 --dist loadgroup -m 'not long' $(ARGS)

test-long: $(VENV)/.ready
	$(BIN)/pytest tests -m long $(ARGS)

lint: $(VENV)/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: $(VENV)/.ready
	PATH="$(BIN):$$PATH" bash .ci/types

docs: $(VENV)/.ready
	$(BIN)/python docs/generate.py

prove: $(VENV)/.ready
	$(BIN)/seatrial lab prove $(ARGS)

accept: $(VENV)/.ready
	$(BIN)/seatrial lab accept $(ARGS)

slurm-releases: $(VENV)/.ready
	$(BIN)/seatrial lab accept -k slurm-release- $(ARGS)

soak: $(VENV)/.ready
	$(BIN)/python -m benchmarks.soak $(ARGS)

kills: $(VENV)/.ready
	$(BIN)/python -m benchmarks.kills $(ARGS)

fabric: $(VENV)/.ready
	$(BIN)/python -m benchmarks.fabric $(ARGS)

collective: $(VENV)/.ready
	$(BIN)/python -m benchmarks.collective

bench: $(VENV)/.ready
	$(BIN)/python -m benchmarks $(ARGS)

$(VENV)/.ready: pyproject.toml setup.py constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "seatrial needs Python 3.11 or later; set PYTHON=")'
	@echo "Setting up $(VENV); this takes a minute or two, once."
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV) || { echo "Python's venv module is needed (Debian: python3-venv)"; exit 1; }
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	@touch $@

# Passes the GPU kernels through NVIDIA's assembler, and compares our driver calls with its headers. It needs gcc, and no GPU.
.PHONY: cuda-check
WHEELS ?= $(abspath $(VENV))/cuda
cuda-check: $(VENV)/.ready
	test -d $(WHEELS)/12 || $(BIN)/pip install --quiet --no-deps --target $(WHEELS)/12 \
		'nvidia-cuda-nvcc-cu12==12.9.*' 'nvidia-cuda-runtime-cu12==12.9.*' 'nvidia-nvml-dev-cu12==12.9.*'
	test -d $(WHEELS)/13 || $(BIN)/pip install --quiet --no-deps --target $(WHEELS)/13 'nvidia-cuda-nvcc==13.*'
	SEATRIAL_CUDA_WHEELS=$(WHEELS) $(BIN)/pytest -s tests/load/test_toolkit.py
