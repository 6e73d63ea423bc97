# `make test`, `make run` and `make bench` each set up all that they need first.

PYTHON ?= python3
VENV ?= .venv
BUILD ?= build
PYTHONS ?= $(PYTHON)
LIBRARIES = libhwy-dev libprotozero-dev libxxhash-dev libfmt-dev nlohmann-json3-dev libcli11-dev \
	libgtest-dev libbenchmark-dev libstb-dev
PACKAGES = ninja-build ccache python3-dev python3-venv $(LIBRARIES)
# Clang takes the C++ library of the GCC in use.
CLANG_FLAGS = --gcc-install-dir=$(abspath $(dir $(shell g++ -print-libgcc-file-name)))
LINT_PACKAGES = clang-format-22 clang-tidy-22

PY = $(abspath $(VENV))/bin/python
export PATH := $(abspath $(BUILD))/bin:$(PATH)
export PYTHONPATH := $(abspath $(BUILD))/python
# With these, builds of the same sources in other folders share their objects.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1
PARALLEL = -n auto --dist worksteal
CPP_FILES = $(shell git ls-files --cached --others --exclude-standard '*.cpp' '*.h')
# The CUDA back end is built where its toolkit is.
CUDA ?= $(if $(shell command -v nvcc),ON,OFF)
TIDY_FILES = $(filter-out tests/install/% $(if $(filter OFF,$(CUDA)),src/cuda/% tests/cuda/%),$(filter %.cpp,$(CPP_FILES)))

.PHONY: build test test-torch test-cuda test-ray test-models soak run bench lint format packages clean

build: $(BUILD)/build.ninja
	cmake --build $(BUILD) --parallel $(shell nproc)

# The Python tests run once for each SIMD target that the CPU has.
test: build
	ctest --test-dir $(BUILD) --output-on-failure
	$(PY) -c 'import tilecast'
	for isa in $$(for limit in avx512 avx2 baseline; do \
	    TILECAST_ISA=$$limit $(PY) -c 'import tilecast; print(tilecast.isa())'; done | uniq); do \
	  echo "SIMD target: $$isa"; TILECAST_ISA=$$isa $(PY) -m pytest -q $(PARALLEL) || exit 1; done
	$(PY) -m pytest -q $(PARALLEL) tests/docs

# PyTorch is large, and has an environment of its own.
test-torch: build $(VENV)/torch/stamp
	$(VENV)/torch/bin/python -m pytest -q tests/torch $(ARGS)

# On an emulator of the GPU. scripts/gpu-check runs these tests, and more, on a real one.
test-cuda: build
ifeq ($(CUDA),ON)
	LD_LIBRARY_PATH=$(abspath $(BUILD))/emulator $(PY) -m pytest -q --device cuda tests/python/device $(ARGS)
	LD_LIBRARY_PATH=$(abspath $(BUILD))/emulator $(PY) -m pytest -q tests/docs -k cuda
else
	@echo "The CUDA back end is not built: there is no nvcc."
endif

# On a cluster of two nodes on 127.0.0.1. The example's test downloads a model of 90 MB.
test-ray: build $(VENV)/test-ray.stamp
	$(PY) -m pytest -q tests/ray $(ARGS)

soak: build
	$(PY) -u tests/python/soak.py 600

.PHONY: sanitize sanitize-address sanitize-thread fuzz
sanitize: sanitize-address sanitize-thread
sanitize-address sanitize-thread: sanitize-%: $(BUILD)-%/build.ninja
	cmake --build $(BUILD)-$* --parallel $(shell nproc)
	scripts/sanitize $* $(BUILD)-$* $(PY) $(PARALLEL) $(ARGS)

FUZZ_SECONDS ?= 600
fuzz: build $(BUILD)-address/build.ninja
	cmake --build $(BUILD)-address --parallel $(shell nproc)
	scripts/fuzz $(BUILD)-address $(PY) $(FUZZ_SECONDS)

# Under qemu-user, which is slow: ARGS can choose among the Python tests.
.PHONY: test-aarch64 test-no-avx
test-aarch64: EMULATION_PACKAGES = mmdebstrap
test-aarch64 test-no-avx: build
	@scripts/install-packages qemu-user $(EMULATION_PACKAGES)
	LIBRARIES="$(LIBRARIES)" scripts/test-emulated $(@:test-%=%) $(BUILD) $(PY) $(PARALLEL) $(ARGS)

# The source package, and from it a wheel for each of PYTHONS, in dist/.
.PHONY: wheels test-install
wheels: $(VENV)/wheels.stamp
	$(PY) scripts/wheels.py dist $(PYTHONS)

test-install: wheels $(VENV)/torch/stamp | build
	@scripts/install-packages git libprotobuf-dev protobuf-compiler
	PYTHONS="$(PYTHONS)" TORCH_PYTHON=$(abspath $(VENV))/torch/bin/python \
	  $(PY) -m pytest -q tests/install/test_packages.py tests/install/test_cmake.py $(ARGS)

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
	clang-format-22 --dry-run --Werror $(CPP_FILES)
	$(PY) -m ruff check
	$(PY) -m ruff format --check
	$(PY) -m mypy
	$(PY) scripts/tidy.py --extra-arg=$(CLANG_FLAGS) $(BUILD) $(TIDY_FILES)

format: $(VENV)/lint.stamp
	@scripts/install-packages $(LINT_PACKAGES)
	clang-format-22 -i $(CPP_FILES)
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

$(VENV)/lint.stamp $(VENV)/wheels.stamp $(VENV)/test-ray.stamp: $(VENV)/%.stamp: $(VENV)/test.stamp
	$(PY) -m pip install --quiet --group $*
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

$(BUILD)-%/build.ninja: $(VENV)/test.stamp
	@scripts/install-packages clang-22 libclang-rt-22-dev llvm-22
	cmake -S . -B $(@D) -G Ninja -DTILECAST_DEVELOP=ON -DTILECAST_PYTHON=ON -DTILECAST_SANITIZE=$* \
	  -DPython_EXECUTABLE=$(PY) -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_BUILD_TYPE=None \
	  -DCMAKE_CXX_COMPILER=clang++-22 -DCMAKE_CXX_FLAGS=$(CLANG_FLAGS)

clean:
	rm -rf $(BUILD)
