# Every target makes the environment and builds what it needs. docs/development/checks.md lists them.
PYTHON ?= python3
VENV ?= .venv
CMAKE_ARGS ?=
export CMAKE_ARGS
export PATH := $(abspath $(VENV))/bin:$(PATH)

RUN := $(VENV)/bin/python
PIP := $(RUN) -m pip install --quiet
NATIVE := $(shell find cpp src -name '*.[ch]pp')
BUILD := build/$(notdir $(VENV))-editable

# Where ccache is in use, as in .ci/run, builds share objects if their relative paths agree. So each
# is made two folders below the source, even when the source is a temporary copy.
export CCACHE_BASEDIR := $(CURDIR)
FROM_A_COPY := SKBUILD_BUILD_DIR=build/copy CCACHE_BASEDIR=$(realpath $(or $(TMPDIR),/tmp))

.PHONY: demo test coverage lint format tidy test-core test-sanitized test-emulated fuzz wheel \
  test-wheel test-git-install build-oldest test-oldest test-pool test-races test-slow \
  test-clang test-recipes site study-clicks \
  bench bench-full bench-save bench-compare clean
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.built
	$(RUN) docs/examples/demo.py

# Two processes share the cores, so OpenMP's idle threads must not spin, and OpenBLAS needs none.
NO_SPIN := OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1
PYTEST := -m pytest -q -n 2 -p no:benchmark
test: $(VENV)/.built $(VENV)/.has-test
	$(NO_SPIN) $(RUN) $(PYTEST) --dist loadfile -m "not (slow or cluster)" $(TEST)

test-slow: $(VENV)/.built $(VENV)/.has-test
	$(NO_SPIN) $(RUN) $(PYTEST) --dist loadfile -m "slow or cluster" $(TEST)

fuzz: $(VENV)/.built $(VENV)/.has-test
	$(RUN) -m pytest -q tests/fuzz --cases 10000 $(TEST)

# Lists the functions that no test enters, and those that only tests call.
coverage: $(VENV)/.built $(VENV)/.has-test $(VENV)/.has-coverage
	$(NO_SPIN) $(RUN) .ci/unused.py --dist loadfile $(TEST)

lint: $(VENV)/.built $(VENV)/.has-lint
	$(RUN) -m ruff check
	$(RUN) -m ruff format --check
	$(RUN) -m mypy
	$(RUN) -m mypy --platform win32 --cache-dir build/mypy-windows
	lint-imports --no-cache
	clang-format --dry-run --Werror $(NATIVE)

site: $(VENV)/.built $(VENV)/.has-site
	$(RUN) -m sphinx -W --keep-going -b html -d build/doctrees docs build/site

format: $(VENV)/.has-lint
	$(RUN) -m ruff check --fix-only
	$(RUN) -m ruff format
	clang-format -i $(NATIVE)

# The core by itself: $(call core,NAME,CMAKE OPTIONS) builds it in build/NAME.
# Ninja cannot join the jobserver of a make before 4.4, and would print an error.
define core
	cmake -S cpp -B build/$(1) -G Ninja -DCMAKE_BUILD_TYPE=Release -DNEARWISE_WERROR=ON $(2)
	MAKEFLAGS= cmake --build build/$(1)
endef

test-core: $(VENV)/.has-build
	$(call core,core)
	ctest --test-dir build/core --output-on-failure

MEMORY_CHECKS := address,undefined,float-cast-overflow
test-sanitized: $(VENV)/.has-build
	$(call core,sanitized,-DNEARWISE_SANITIZE=$(MEMORY_CHECKS))
	ctest --test-dir build/sanitized --output-on-failure

# For an x86-64 machine.
test-emulated: $(VENV)/.has-build
	.ci/need "command -v aarch64-linux-gnu-g++ && command -v qemu-aarch64" g++-aarch64-linux-gnu qemu-user
	$(call core,core)
	qemu-x86_64 -cpu Nehalem build/core/tests/core_tests
	$(call core,aarch64,--toolchain $(abspath cpp/aarch64.cmake))
	qemu-aarch64 -L /usr/aarch64-linux-gnu build/aarch64/tests/core_tests

# Without OpenMP, since GCC's omp.h is not Clang's. Only team.cpp and fork.cpp have any.
tidy: $(VENV)/.has-build $(VENV)/.has-tidy
	cmake -S . -B build/tidy -G Ninja -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DNEARWISE_OPENMP=OFF \
	  -DPython_EXECUTABLE=$(abspath $(RUN)) -Dpybind11_DIR=$$($(RUN) -m pybind11 --cmakedir)
	find cpp/nearwise src -name '*.cpp' | xargs -P 2 -n 1 clang-tidy --quiet -p build/tidy

# MAKEFLAGS is cleared for Ninja, as in `core`.
wheel: $(VENV)/.has-wheel
	rm -rf dist build/unrepaired
	MAKEFLAGS= $(FROM_A_COPY) $(RUN) -m build --outdir build/unrepaired
	auditwheel repair --wheel-dir dist build/unrepaired/*.whl
	cp build/unrepaired/*.tar.gz dist

test-wheel: wheel
	$(NO_SPIN) PYTHON=$(PYTHON) .ci/try-install $(abspath dist)/*.whl

# Shows that a commit has every file.
test-git-install:
	$(NO_SPIN) $(FROM_A_COPY) PYTHON=$(PYTHON) .ci/try-install git+file://$(CURDIR)

# This build is also on the pool, so that the tests run on both kinds of threads.
.venv-oldest/%: export PIP_CONSTRAINT := $(abspath .ci/oldest.txt)
.venv-oldest/%: export SKBUILD_CMAKE_DEFINE := NEARWISE_OPENMP=OFF
build-oldest:
	$(MAKE) .venv-oldest/.built VENV=.venv-oldest

# Without the tests of the core's sweeps and threads, which take the longest, and with less fuzzing.
CORE_TESTS := twins pruning processes dense_sweep int8_filter linkage lists masked_search
test-oldest:
	$(MAKE) test VENV=.venv-oldest \
	  TEST="$(CORE_TESTS:%=--ignore=tests/engine/test_%.py) -m 'not slow' --cases 100 --without-openmp $(TEST)"

# On the core's own threads, as on Windows and macOS.
test-pool: .venv-pool/.built
	$(NO_SPIN) .venv-pool/bin/python $(PYTEST) --dist loadfile --without-openmp $(TEST)

# ThreadSanitizer on the pool, since it cannot see how libgomp orders its threads.
test-races: .venv-races/.built
	ctest --test-dir build/races/cpp --output-on-failure
	LD_PRELOAD=$$($(CXX) -print-file-name=libtsan.so) TSAN_OPTIONS=halt_on_error=1 \
	  OPENBLAS_NUM_THREADS=1 .venv-races/bin/python tests/engine/threaded_work.py

# Needs Debian's clang and libomp-dev.
test-clang: .venv-clang/.built
	$(NO_SPIN) .venv-clang/bin/python $(PYTEST) \
	  tests/engine/test_libraries.py tests/engine/test_processes.py \
	  -k "not (memory or its_cap or ctrl_c)" $(TEST)

# These need PyTorch, and so have an environment of their own. CONDA may be conda or mamba too.
CONDA ?= micromamba
WITH_TORCH = $(MAKE) .venv-torch/.built .venv-torch/.has-$(1) VENV=.venv-torch
test-recipes: build/postgres/bin/postgres
	$(call WITH_TORCH,recipes)
	.venv-torch/bin/python .ci/recipes.py build/postgres

build/postgres/bin/postgres:
	$(CONDA) create --yes --quiet --prefix $(abspath build/postgres) \
	  --override-channels --channel conda-forge postgresql pgvector

study-clicks:
	$(call WITH_TORCH,nudge)
	PYTHONPATH=$(abspath bench) .venv-torch/bin/python -m studies.clicks

FAIR_BLAS = kernels=$$($(RUN) bench/common/blas_kernels.py) && \
  env $${kernels:+OPENBLAS_CORETYPE=$$kernels}
bench: $(VENV)/.built $(VENV)/.has-bench .venv-peers/.ready
	$(FAIR_BLAS) $(RUN) -m pytest bench/timing -q --benchmark-quiet $(BENCH)

bench-full:
	$(MAKE) bench BENCH="--full $(BENCH)"

bench-save: $(VENV)/.built $(VENV)/.has-bench
	$(RUN) -m pytest -q bench/timing/regression.py --benchmark-save=base

bench-compare: $(VENV)/.built $(VENV)/.has-bench
	$(RUN) -m pytest -q bench/timing/regression.py \
	  --benchmark-compare --benchmark-compare-fail=min:15%

# The longer studies: make study-accuracy runs bench/studies/accuracy.py.
STUDY := PYTHONPATH=$(abspath bench) $(RUN) -m studies
study-%: $(VENV)/.built $(VENV)/.has-bench .venv-peers/.ready
	$(FAIR_BLAS) $(STUDY).$* $(BENCH)

study-pool: $(VENV)/.has-bench .venv-pool/.built
	$(STUDY).pool

# It has no peers, and its digests are taken with the BLAS kernels that a user gets.
study-panel: $(VENV)/.built $(VENV)/.has-bench
	$(STUDY).panel $(BENCH)

include .ci/platforms.mk

clean:
	rm -rf build dist .venv* docs/gallery docs/api/generated

$(VENV)/.ready:
	$(PYTHON) -m venv $(VENV)
	$(PIP) "pip>=25.1"
	touch $@

$(VENV)/.has-%: pyproject.toml | $(VENV)/.ready
	$(PIP) --group $*
	touch $@

$(VENV)/.built: $(NATIVE) src/_blas.pyx CMakeLists.txt cpp/CMakeLists.txt $(VENV)/.has-build
	$(PIP) --no-build-isolation --config-settings=build-dir=$(BUILD) --editable .
	touch $@

# Other builds of the package, in environments that borrow $(VENV)'s packages.
# $(call variant,NAME,VARIABLES,CMAKE DEFINITIONS) installs one in .venv-NAME.
SITE := -c 'import site; print(site.getsitepackages()[0])'
VARIANT_NEEDS := $(VENV)/.built $(VENV)/.has-test $(shell find python -name '*.py')
define variant
	$(RUN) -m venv --clear --without-pip .venv-$(1)
	$(RUN) $(SITE) > $$(.venv-$(1)/bin/python $(SITE))/borrowed.pth
	$(2) $(PIP) --no-build-isolation --no-deps --ignore-installed --prefix .venv-$(1) \
	  -C build-dir=build/$(1) -C install.strip=false $(3:%=-C cmake.define.%) .
endef

# To be quick, it optimises little.
.venv-clang/.built: $(VARIANT_NEEDS)
	$(call variant,clang,CC=clang CXX=clang++,CMAKE_CXX_FLAGS_RELEASE=-O1)
	.venv-clang/bin/python -c 'from nearwise import _core; assert "Clang" in _core.compiler()'
	touch $@

.venv-pool/.built: $(VARIANT_NEEDS)
	$(call variant,pool,,NEARWISE_OPENMP=OFF)
	touch $@

.venv-races/.built: $(VARIANT_NEEDS)
	$(call variant,races,,NEARWISE_OPENMP=OFF NEARWISE_SANITIZE=thread BUILD_TESTING=ON)
	touch $@

.venv-peers/.ready: bench/common/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet -r bench/common/peers.txt
	.venv-peers/bin/python -m pip install --quiet --no-deps pylmnn==1.6.4
	touch $@
