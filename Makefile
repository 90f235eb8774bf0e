# Each target installs what it lacks, on Debian or Ubuntu. Elsewhere, use CMake directly.
.PHONY: all demo test python lint format bench-cpu bench-gpu refit-gpu benchmarks clean packages
.NOTPARALLEL:

CMAKE_FLAGS ?=
JOBS ?= $(shell nproc)
# Options for a benchmark, as in: make bench-cpu ARGS="--threads 1,4 --match kokoro"
ARGS ?=

# Downloads that outlive a checkout: PyTorch, oneDNN, and packages unpacked without root.
export RONDO_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rondo-tools
export CCACHE_BASEDIR := $(CURDIR)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

WITH_TOOLS := scripts/with-tools
CONFIGURE := $(WITH_TOOLS) cmake -S . -B build -G Ninja --log-level=WARNING $(CMAKE_FLAGS)
BUILD := $(WITH_TOOLS) cmake --build build
PYTHON := $(WITH_TOOLS) .venv/bin/python

all: packages
	$(CONFIGURE) -DRONDO_BUILD_PYTHON=OFF
	$(BUILD) --target rondo_cli rondo_c char_lm

demo: all
	scripts/demo

test: python
	$(BUILD)
	$(WITH_TOOLS) ctest --test-dir build --output-on-failure --no-tests=error -j $(JOBS)
	$(PYTHON) -m pytest

# Makes rondo and PyTorch importable in .venv.
python: packages
	scripts/install-packages libgtest-dev libgmock-dev python3-dev python3-venv
	scripts/make-venv
	$(CONFIGURE) -DRONDO_BUILD_PYTHON=ON -DRONDO_BUILD_ONNXRUNTIME=ON \
	  -DPython_EXECUTABLE="$(CURDIR)/.venv/bin/python"
	$(BUILD) --target rondo_cli rondo_python

lint: python
	scripts/install-packages clang-format clang-tidy libomp-dev shellcheck
	$(BUILD) --target docs_examples
	$(WITH_TOOLS) scripts/lint

format:
	scripts/install-packages clang-format python3-venv
	scripts/make-venv
	git ls-files -z '*.c' '*.cpp' '*.h' '*.cuh' | xargs -0 $(WITH_TOOLS) clang-format -i
	.venv/bin/ruff format

benchmarks: python
	scripts/install-packages libopenblas-dev
	peers=$$(scripts/install-peers) && $(CONFIGURE) -DRONDO_BUILD_BENCH=ON -DRONDO_PEERS="$$peers"
	$(BUILD) --target benchmarks

bench-cpu: benchmarks
	$(PYTHON) bench/compare_cpu.py --json build/cpu.json $(ARGS)
	$(PYTHON) bench/compare_cpu.py --json build/cpu_int8.json $(ARGS) --precision int8

bench-gpu: benchmarks
	@test -x build/bench_gpu || { echo "bench_gpu needs the CUDA toolkit and cuDNN 9" >&2; exit 2; }
	$(WITH_TOOLS) build/bench_gpu --json build/gpu.json $(ARGS)
	$(if $(filter --grid --variants --heavy --suite,$(ARGS)),,\
	  $(WITH_TOOLS) build/bench_gpu --heavy --json build/gpu_heavy.json $(ARGS))

# Measures plans on this machine's H100, and rewrites the clocks in src/cuda/plan/cost_model.h.
refit-gpu: benchmarks
	$(WITH_TOOLS) build/bench_gpu_planner --json build/plans_few.json
	for suite in heavy planner; do $(WITH_TOOLS) build/bench_gpu_planner --precision tf32,f16 \
	  --top 12 --suite bench/$${suite}_suite.tsv --json build/plans_$$suite.json || exit; done
	$(PYTHON) bench/refit_cost_model.py build/plans_*.json
	$(MAKE) format

packages:
	scripts/install-packages g++ cmake ninja-build ccache libhwy-dev libfmt-dev \
	  nlohmann-json3-dev libprotozero-dev libcli11-dev

clean:
	rm -rf build build-*/ dist .venv
