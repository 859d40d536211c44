# Every target makes the virtual environment and builds what it needs.
PYTHON ?= python3
VENV ?= .venv
CMAKE_ARGS ?=
export CMAKE_ARGS
export PATH := $(abspath $(VENV))/bin:$(PATH)

PIP := $(VENV)/bin/python -m pip install --quiet
NATIVE := $(shell find cpp src -name '*.[ch]pp')
RUN := $(VENV)/bin/python

.PHONY: demo test test-core lint format bench bench-full clean
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.built
	$(RUN) docs/examples/demo.py

test: $(VENV)/.built $(VENV)/.has-test
	$(RUN) -m pytest -q

test-core: $(VENV)/.has-build
	cmake -S cpp -B build/core -G Ninja -DCMAKE_BUILD_TYPE=Release -DNEARWISE_WERROR=ON
	cmake --build build/core
	ctest --test-dir build/core --output-on-failure

lint: $(VENV)/.built $(VENV)/.has-lint
	$(RUN) -m ruff check
	$(RUN) -m ruff format --check
	$(RUN) -m mypy
	$(VENV)/bin/clang-format --dry-run --Werror $(NATIVE)

format: $(VENV)/.has-lint
	$(RUN) -m ruff check --fix-only
	$(RUN) -m ruff format
	$(VENV)/bin/clang-format -i $(NATIVE)

bench: $(VENV)/.built $(VENV)/.has-bench .venv-peers/.ready
	$(RUN) -m pytest bench -q --benchmark-quiet $(BENCH)

bench-full:
	$(MAKE) bench BENCH="--full $(BENCH)"

clean:
	rm -rf build dist $(VENV) .venv-peers

$(VENV)/.ready:
	$(PYTHON) -m venv $(VENV)
	$(PIP) "pip>=25.1"
	touch $@

$(VENV)/.has-%: pyproject.toml | $(VENV)/.ready
	$(PIP) --group $*
	touch $@

$(VENV)/.built: $(NATIVE) src/_blas.pyx CMakeLists.txt cpp/CMakeLists.txt $(VENV)/.has-build
	$(PIP) --no-build-isolation --config-settings=build-dir=build/$(notdir $(VENV))-editable --editable .
	touch $@

.venv-peers/.ready: bench/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet -r bench/peers.txt
	.venv-peers/bin/python -m pip install --quiet --no-deps pylmnn==1.6.4
	touch $@
