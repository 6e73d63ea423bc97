# `make test`, `make run` and `make bench` each set up all that they need first.

PYTHON ?= python3
VENV ?= .venv
BUILD ?= build
PACKAGES = g++ cmake ninja-build ccache python3-dev python3-venv libhwy-dev libprotozero-dev \
	libcpuinfo-dev libxxhash-dev libfmt-dev nlohmann-json3-dev libcli11-dev libgtest-dev \
	libbenchmark-dev libstb-dev
LINT_PACKAGES = clang-format-19 clang-tidy-19

PY = $(abspath $(VENV))/bin/python
export PATH := $(abspath $(BUILD))/bin:$(PATH)
export PYTHONPATH := $(abspath $(BUILD))/python
CPP_FILES = $(shell git ls-files --cached --others --exclude-standard '*.cpp' '*.h')
# The CUDA back end is built where its toolkit is.
CUDA ?= $(if $(shell command -v nvcc),ON,OFF)
TIDY_FILES = $(filter-out $(if $(filter OFF,$(CUDA)),src/cuda/% tests/cuda/%),$(filter %.cpp,$(CPP_FILES)))

.PHONY: build test test-torch test-cuda test-ray test-models soak run bench lint format packages clean

build: $(BUILD)/build.ninja
	cmake --build $(BUILD) --parallel $(shell nproc)

# The Python tests run once for each SIMD target that the CPU has.
test: build
	ctest --test-dir $(BUILD) --output-on-failure
	$(PY) -c 'import tilecast'
	for isa in $$(for limit in avx512 avx2 baseline; do \
	    TILECAST_ISA=$$limit $(PY) -c 'import tilecast; print(tilecast.isa())'; done | uniq); do \
	  echo "SIMD target: $$isa"; TILECAST_ISA=$$isa $(PY) -m pytest -q || exit 1; done

# PyTorch is large, and has an environment of its own.
test-torch: build $(VENV)/torch/stamp
	$(VENV)/torch/bin/python -m pytest -q tests/torch $(ARGS)

# On an emulator of the GPU. scripts/gpu-check runs these tests, and more, on a real one.
test-cuda: build
ifeq ($(CUDA),ON)
	LD_LIBRARY_PATH=$(abspath $(BUILD))/emulator $(PY) -m pytest -q --device cuda tests/python/device $(ARGS)
else
	@echo "The CUDA back end is not built: there is no nvcc."
endif

# On a cluster of two nodes on 127.0.0.1. The example's test downloads a model of 90 MB.
test-ray: build $(VENV)/ray.stamp
	$(PY) -m pytest -q tests/ray $(ARGS)

soak: build
	$(PY) -u tests/python/soak.py 600

run: build
ifdef MODEL
	tilecast run "$(MODEL)" $(ARGS)
	tilecast bench "$(MODEL)" $(ARGS)
	@echo
	tilecast profile "$(MODEL)" $(ARGS)
else
	$(PY) examples/vit_demo.py
	@echo
	tilecast profile models/vit-seeded.onnx $(ARGS)
endif

# Pretrained models, end to end. The first run downloads and exports them into models/zoo.
test-models: build $(VENV)/bench.stamp
	$(PY) -m bench.zoo.export
	$(PY) -m pytest -q tests/models
	$(PY) examples/generate_text.py --tokens 8

bench: build $(VENV)/bench.stamp
	$(PY) -m bench.export
	$(PY) -m bench.accuracy
	bench_matmul
	bench_views
	$(PY) -m bench.overhead
	$(PY) -m bench.startup
	$(PY) -m bench.shapes
	$(PY) -m bench.many
	$(PY) -m bench.serving
	$(PY) -m bench.denormals
	$(PY) -m bench.tensors
	for part in inference compiling workload training; do $(PY) -m bench.pytorch.$$part || exit 1; done
	$(PY) -m bench.dsl
	$(PY) -m bench.quantized
	$(PY) -m bench.real_inputs
	$(PY) -m bench.techniques
	$(PY) -m bench.scaling
	$(PY) -m bench.export --wide
	$(PY) -m bench.models --wide
	$(PY) -m bench.models $(ARGS)

lint: build $(VENV)/lint.stamp
	@scripts/install-packages $(LINT_PACKAGES)
	clang-format-19 --dry-run --Werror $(CPP_FILES)
	$(PY) -m ruff check
	$(PY) -m ruff format --check
	$(PY) -m mypy
	$(PY) scripts/tidy.py $(BUILD) $(TIDY_FILES)

format: $(VENV)/lint.stamp
	@scripts/install-packages $(LINT_PACKAGES)
	clang-format-19 -i $(CPP_FILES)
	$(PY) -m ruff format

packages:
	@scripts/install-packages $(PACKAGES)

$(VENV)/test.stamp: pyproject.toml | packages
	$(PYTHON) -m venv $(VENV)
	$(PY) -m pip install --quiet 'pip>=25.1'
	$(PY) -m pip install --quiet --group test
	$(PY) -c 'import site; open(site.getsitepackages()[0] + "/tilecast.pth", "w").write("$(PYTHONPATH)")'
	ln -sf $(abspath $(BUILD))/bin/tilecast $(VENV)/bin/tilecast
	touch $@

$(VENV)/lint.stamp: $(VENV)/test.stamp
	$(PY) -m pip install --quiet --group lint
	touch $@

$(VENV)/ray.stamp: $(VENV)/test.stamp
	$(PY) -m pip install --quiet --group test-ray
	touch $@

$(VENV)/bench.stamp: bench/requirements.txt $(VENV)/test.stamp
	$(PY) -m pip install --quiet -r bench/requirements.txt
	touch $@

$(VENV)/torch/stamp: pyproject.toml | $(VENV)/test.stamp
	$(PYTHON) -m venv $(VENV)/torch
	$(PY) -m pip --python $(VENV)/torch/bin/python install --quiet --group test-torch
	touch $@

$(BUILD)/build.ninja: $(VENV)/test.stamp
	cmake -S . -B $(BUILD) -G Ninja -DTILECAST_DEVELOP=ON -DTILECAST_PYTHON=ON -DTILECAST_CUDA=$(CUDA) \
	  -DPython_EXECUTABLE=$(PY) -DCMAKE_CXX_COMPILER_LAUNCHER=ccache

clean:
	rm -rf $(BUILD)
