# `make test TORCH=2.7.1 PYTHON=python3.10` tests another pair, in an environment of its own.
PINNED := $(shell sed -n 's/^torch==//p' constraints.txt)
TORCH ?= $(PINNED)
PYTHON ?= python3
PAIR := $(TORCH)-$(notdir $(PYTHON))
VENV ?= $(if $(filter $(PINNED)-python3,$(PAIR)),.venv,.venv-$(PAIR))
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
PLUGINS := $(patsubst %/pyproject.toml,%,$(wildcard plugins/*/pyproject.toml))
TORCH_NPU := .cache/torch-npu-$(PINNED)
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -ra -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-all lint bench docs dist install torch-npu

demo: install
	$(BIN)/opreg plugins
	$(BIN)/opreg explain _npu_paged_attention
	$(BIN)/opreg simulate examples/generate.py --device npu
	$(BIN)/opreg simulate --report examples/will_it_run.py; test $$? = 1  # it has faults to find

test: install torch-npu
	$(PYTEST) -m "not exhaustive" $(ARGS)

test-all: install torch-npu
	$(PYTEST) $(ARGS)

# vLLM has an environment of its own, which CI does not build.
.PHONY: demo-vllm test-vllm test-ecosystem
VLLM_EXAMPLE := examples/vllm_ascend

demo-vllm: .venv-vllm/installed
	$(VLLM_EXAMPLE)/run.sh $(VLLM_EXAMPLE)/generate.py

test-ecosystem: test-vllm

test-vllm: .venv-vllm/installed
	OMP_NUM_THREADS=1 HF_HUB_DISABLE_TELEMETRY=1 HF_HOME=$${HF_HOME:-$(CURDIR)/.cache/huggingface} \
		.venv-vllm/bin/python -m pytest -q -ra plugins/sim/tests/test_sim_triton.py tests/ecosystem/vllm $(ARGS)

.venv-vllm/installed: $(VLLM_EXAMPLE)/install.sh $(VLLM_EXAMPLE)/requirements.txt pyproject.toml $(PLUGINS:=/pyproject.toml)
	PYTHON=$(PYTHON) $(VLLM_EXAMPLE)/install.sh $(@D)
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python benchmarks/run.py $(ARGS)

docs: install
	$(BIN)/python docs/generate_op_reference.py
	$(BIN)/python -m opreg_core.authoring opreg_atb opreg_catlass opreg_npu

dist: install
	$(PIP) wheel --no-deps --no-build-isolation --wheel-dir dist . $(addprefix ./,$(PLUGINS))

# The training stacks have an environment of their own, which CI does not build.
.PHONY: test-training test-ecosystem
TRAINING := tests/ecosystem/training
TRAINING_PIP := .venv-ecosystem/bin/python -m pip --quiet --disable-pip-version-check install --no-warn-conflicts

test-ecosystem: test-training

test-training: .venv-ecosystem/installed
	OMP_NUM_THREADS=1 .venv-ecosystem/bin/python -m pytest -q -ra $(TRAINING) $(ARGS)

.venv-ecosystem/installed: $(wildcard $(TRAINING)/*.txt) constraints.txt pyproject.toml $(PLUGINS:=/pyproject.toml)
	$(PYTHON) -m venv $(@D)
	$(TRAINING_PIP) torch==$(PINNED)
	$(TRAINING_PIP) torch==$(PINNED) -r $(TRAINING)/requirements.txt
	$(TRAINING_PIP) --no-deps torch==$(PINNED) -r $(TRAINING)/frameworks.txt
	$(TRAINING_PIP) --no-build-isolation torch==$(PINNED) -e . $(addprefix -e ,$(PLUGINS))
	touch $@

install: $(VENV)/installed

# torch goes first and alone, so that no other requirement gets to choose its version.
$(VENV)/installed: constraints.txt requirements-dev.txt pyproject.toml $(PLUGINS:=/pyproject.toml)
	$(PYTHON) -m venv $(VENV)
	$(PIP) install torch==$(TORCH)
	$(PIP) install torch==$(TORCH) -r requirements-dev.txt
	$(PIP) install --no-build-isolation torch==$(TORCH) -e . $(addprefix -e ,$(PLUGINS))
	$(BIN)/python -m compileall -q opreg opreg_core opreg_ascend $(wildcard plugins/*/opreg_*)
	touch $@

# The vendor's wheel stays outside the environment: installed, it breaks `import torch` where CANN is absent.
torch-npu: install
ifeq ($(TORCH),$(PINNED))
	@test -d $(TORCH_NPU) || $(PIP) install --no-deps --target $(TORCH_NPU) torch-npu==$(PINNED) \
		|| echo "torch-npu $(PINNED) is not available here, so the tests that need it will be skipped."
endif
