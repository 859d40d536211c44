# Builds for Windows and macOS, made on Linux. docs/development/platforms.md describes them.
.PHONY: wheel-windows test-windows check-macos
.PRECIOUS: build/%/python/.ready

# The other system's CPython, in the environment's version, for its headers and for Wine to run.
VERSION = $(shell $(RUN) -c 'import sys; print(*sys.version_info[:2], sep=".")')
build/%/python/.ready: | $(VENV)/.ready
	rm -rf $(@D)
	CONDA_SUBDIR=$* $(CONDA) create --yes --quiet --prefix $(abspath $(@D)) \
	  --override-channels --channel conda-forge python=$(VERSION)
	touch $@

ZIG := $(abspath cpp/zig.cmake)
WINDOWS := $(abspath build/win-64)
TAG = $(subst .,,$(VERSION))

wheel-windows: $(VENV)/.has-build $(VENV)/.has-zig build/win-64/python/.ready
	rm -f dist/*win_amd64.whl
	MAKEFLAGS= _PYTHON_HOST_PLATFORM=win-amd64 SETUPTOOLS_EXT_SUFFIX=.cp$(TAG)-win_amd64.pyd \
	  $(RUN) -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir dist \
	  -C build-dir=build/windows -C install.strip=false -C cmake.define.CMAKE_TOOLCHAIN_FILE=$(ZIG) \
	  -C cmake.define.Python_INCLUDE_DIR=$(WINDOWS)/python/include \
	  -C cmake.define.Python_LIBRARY=$(WINDOWS)/python/libs/python$(TAG).lib .

test-windows: wheel-windows $(VENV)/.built
	.ci/try-windows $(WINDOWS) $(abspath $(RUN)) dist/*win_amd64.whl $(TEST)

# A module may leave any symbol undefined, so the core's tests are linked too.
check-macos: check-macos-arm64 check-macos-64
check-macos-%: $(VENV)/.has-build $(VENV)/.has-zig build/osx-%/python/.ready
	cmake -S . -B build/macos-$* -G Ninja --toolchain $(ZIG) -DCMAKE_BUILD_TYPE=Release \
	  -DZIG_TARGET=$(if $(filter arm64,$*),aarch64,x86_64)-macos -DNEARWISE_WERROR=ON \
	  -DBUILD_TESTING=ON -DPython_EXECUTABLE=$(abspath $(RUN)) \
	  -DPython_INCLUDE_DIR=$(abspath build/osx-$*/python/include/python$(VERSION)) \
	  -Dpybind11_DIR=$$($(RUN) -m pybind11 --cmakedir)
	MAKEFLAGS= cmake --build build/macos-$*
