PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(VENV)

.PHONY: play install test bench bench-gpu lint docs neural cluster

play: $(VENV)/.core
	$(BIN)/arena play $(ARGS)

install: $(VENV)/.core

test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

bench: $(VENV)/.neural
	$(BIN)/python benchmarks/speed.py $(ARGS)
	$(if $(ARGS),,$(BIN)/python benchmarks/races.py)
	$(if $(ARGS),,$(BIN)/python benchmarks/rewriting.py local)

# The GPU tests, timings and the paper's experiments. It resumes; ARGS=--rehearse needs no GPU.
bench-gpu: $(VENV)/.dev $(VENV)/.neural
	$(BIN)/python benchmarks/gpu.py $(ARGS)

lint: $(VENV)/.dev $(VENV)/.neural
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict

docs: $(VENV)/.core
	$(BIN)/python docs/write_api.py

# torch and transformers, for encoder backbones and local LLMs. TORCH can pin a build.
neural: $(VENV)/.neural

cluster: $(VENV)/.cluster

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "Arena needs Python 3.14 or later: make PYTHON=python3.14 ...")'
	$(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --quiet uv

$(VENV)/.core: pyproject.toml | $(BIN)/uv
	@echo "Installing Arena into $(VENV) ..."
	@$(INSTALL) -e .
	@touch $@

# Each extra of pyproject.toml has a stamp file.
$(VENV)/.dev $(VENV)/.neural $(VENV)/.cluster: $(VENV)/.%: pyproject.toml | $(BIN)/uv
	$(INSTALL) $(if $(filter neural,$*),$(TORCH)) -e '.[$*]'
	@touch $@ $(VENV)/.core
