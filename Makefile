# The everyday commands. Each installs what it needs and is missing: see scripts/setup.sh.
define HELP
make demo            build the compiler, compile a small trained model and run it from C
make build           build the tools, the Python package and the unit tests into build/
make wheel           write a wheel for every supported Python to dist/
make debug           build the tools with debug information into build-debug/
make test            run test-unit, test-lit and test-python; ARGS go to pytest
make test-cuda       run every test of the back ends on CUDA, where `make test` takes a sample
make test-models     check published text and speech models against ONNX Runtime
make test-torch      test torch.compile and the export of PyTorch modules
make test-applications  run fastembed, Optimum and other libraries on Tencast, unchanged
make test-platforms  run bundles for other platforms, under Wine and in a browser
make test-wheel      check the wheel on three Pythons in a bare root, and pip with a git URL
make bench           check and race real models against ONNX Runtime; try ARGS=--help
make bench-applications  time those libraries on Tencast and on ONNX Runtime; try ARGS=--help
make bench-trees     race forests of 500 trees against ONNX Runtime; try ARGS=--help
make bench-arm       count real int8 models' instructions on Arm, and time them in llvm-mca
make bench-litert    race LiteRT with XNNPACK; ARGS are .tflite files
make bench-torch     race Inductor under torch.compile; try ARGS=--help
make bench-cortex-m  print flash, RAM and instructions on emulated boards; ARGS are the models
make gpu-counts      check real models' CUDA kernels with no GPU; try ARGS=--help
make gpu-pack        pack the tests and a race against PyTorch, for a machine with a GPU
make fuzz            fuzz the importer and the tensor readers for FUZZ_SECONDS (default: 1800)
make docs            write the tables of operators in docs/operators.md
make lint            check formatting, and run clang-tidy, ruff and mypy
make format          format the sources
endef

export TENCAST_BUILD_DIR := $(CURDIR)/build
CONFIGURE = cmake -G Ninja -B build --log-level=WARNING -DPython_EXECUTABLE="$(CURDIR)/.venv/bin/python"
CLANG = $(shell command -v clang-22 || echo clang)

.PHONY: help demo demo-bundle compiler build wheel debug test test-tools test-unit test-lit test-python \
	test-cuda test-platforms test-models test-wheel bench bench-arm bench-litert bench-cortex-m \
	test-torch bench-torch test-applications bench-applications bench-trees \
	gpu-counts gpu-pack fuzz docs lint format
# The targets share apt and build/. Ninja uses every core by itself.
.NOTPARALLEL:

help:
	@:$(info $(HELP))

compiler:
	@scripts/setup.sh .venv build
	@test -f build/build.ninja || $(CONFIGURE) -DTENCAST_BUILD_TESTS=OFF
	cmake --build build --target tencast

demo-bundle: compiler
	build/bin/tencast compile examples/demo/digits.onnx -o build/demo

demo: demo-bundle
	$(CLANG) -std=c99 -O2 -Ibuild/demo examples/demo/main.c build/demo/digits.o -o build/demo/demo
	build/demo/demo build/demo/digits.weights.bin < examples/demo/digit.txt

build:
	@scripts/setup.sh .venv build unit
	@$(CONFIGURE) -DTENCAST_BUILD_TESTS=ON
	cmake --build build

wheel: compiler
	scripts/make-wheel.sh build dist

debug:
	@scripts/setup.sh .venv build debug
	@$(subst -B build,-B build-debug,$(CONFIGURE)) -DCMAKE_BUILD_TYPE=Debug -DTENCAST_BUILD_TESTS=OFF
	cmake --build build-debug --target tencast tencast-opt

test: test-unit test-lit test-python

test-tools:
	@scripts/setup.sh .venv test

# GoogleTest uses one core, so the tests run in two halves.
test-unit: build
	seq 0 1 | xargs -P2 -I{} env GTEST_TOTAL_SHARDS=2 GTEST_SHARD_INDEX={} \
		build/tests/unit/tencast-unit-tests --gtest_brief=1

test-lit: build test-tools
	.venv/bin/lit --succinct --verbose tests/lit

test-python: build test-tools
	.venv/bin/pytest -q --numprocesses=auto --maxprocesses=8 --dist=loadgroup $(ARGS)

test-cuda:
	@$(MAKE) --no-print-directory test-python ARGS="--all-cuda -k cuda $(ARGS)"

test-platforms: build
	@scripts/setup.sh .venv test platforms
	.venv/bin/pytest -q tests/platforms $(ARGS)

test-wheel: compiler
	@scripts/setup.sh .venv debug
	scripts/check-wheel.sh --bare --git

# PyTorch gets an environment of its own, so that no test can come to depend on it.
bench: build
	@scripts/setup.sh .venv-bench build bench
	.venv-bench/bin/python -m bench $(ARGS)

bench-trees: build
	@scripts/setup.sh .venv-bench build bench
	.venv-bench/bin/python -m bench.trees $(ARGS)

bench-arm: build
	@scripts/setup.sh .venv-bench build test bench
	.venv-bench/bin/python -m bench.arm $(ARGS)

bench-litert: build test-tools
	.venv/bin/python -m bench.litert $(ARGS)

bench-torch: build
	@scripts/setup.sh .venv-bench build bench
	.venv-bench/bin/python -m bench.inductor $(ARGS)

bench-cortex-m: build test-tools
	.venv/bin/python -m bench.cortex_m $(ARGS)

gpu-counts: build
	@scripts/setup.sh .venv-bench build bench
	.venv-bench/bin/python -m bench.gpu.counts $(ARGS)

gpu-pack: build test-tools
	.venv/bin/python -m bench.gpu.pack $(ARGS)

test-models: build
	@scripts/setup.sh .venv-bench build bench models
	.venv-bench/bin/pytest tests/models $(ARGS)

test-torch: build
	@scripts/setup.sh .venv-bench build bench torch
	.venv-bench/bin/pytest -q tests/pytorch $(ARGS)

# Optimum needs an older transformers than the benchmark does.
test-applications: build
	@scripts/setup.sh .venv-applications build applications
	.venv-applications/bin/pytest tests/applications $(ARGS)

bench-applications: build
	@scripts/setup.sh .venv-applications build applications
	.venv-applications/bin/python -m bench.applications $(ARGS)

FUZZ_SECONDS = 1800
fuzz:
	@scripts/setup.sh .venv build fuzz
	scripts/fuzz.sh $(FUZZ_SECONDS) $(ARGS)

docs: build
	PYTHONPATH=build/python .venv/bin/python scripts/document_operators.py

# clang-tidy reads generated headers, the examples' among them.
lint: build demo-bundle
	@scripts/setup.sh .venv test lint
	PYTHONPATH=tests/python .venv/bin/python -m helpers.voice_example build/bin/tencast build/vad
	PYTHONPATH=tests/python .venv/bin/python -m helpers.text_example build/bin/tencast build/text
	PYTHONPATH=tests/python .venv/bin/python -m helpers.cuda_example build/bin/tencast build/cuda
	PYTHONPATH=tests/python .venv/bin/python -m helpers.wavenet_example build/bin/tencast build/wavenet
	PYTHONPATH=tests/python .venv/bin/python -m helpers.forest_example build/bin/tencast build/forest
	PYTHONPATH=build/python .venv/bin/python examples/jax/export.py build/reach
	PYTHONPATH=build/python .venv/bin/python examples/mpc/controller.py build/mpc
	scripts/lint.sh

format:
	@scripts/setup.sh .venv lint
	scripts/lint.sh --fix
