cmake_minimum_required(VERSION 3.20)
project(nearwise LANGUAGES C CXX)

# A cross build runs this machine's Python_EXECUTABLE, but compiles against the target's Python.
if(NOT CMAKE_CROSSCOMPILING)
  set(interpreter Interpreter)
endif()
find_package(Python REQUIRED COMPONENTS ${interpreter} Development.Module)
set(PYBIND11_NOPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)
if(SKBUILD_SOABI)
  set(Python_SOABI ${SKBUILD_SOABI})
endif()
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

add_subdirectory(cpp)

if(APPLE AND ZIG)
  # Zig's linker makes no bundles.
  set(CMAKE_SHARED_MODULE_CREATE_C_FLAGS -shared)
  set(CMAKE_SHARED_MODULE_CREATE_CXX_FLAGS -shared)
endif()

# Python's headers may work this out only for MSVC, and would take pointers to have 32 bits.
add_compile_definitions($<$<PLATFORM_ID:Windows>:MS_WIN64=>)

python_add_library(_core MODULE WITH_SOABI
  src/clustering.cpp
  src/differences.cpp
  src/lists.cpp
  src/module.cpp
  src/neighbors.cpp
  src/network.cpp
  src/objectives.cpp
  src/products.cpp
  src/runtime.cpp
  src/sparse.cpp)
target_link_libraries(_core PRIVATE nearwise_core pybind11::headers)
# As one unit, pybind11 is compiled once, in a third of the time. clang-tidy needs the files apart.
if(NOT CMAKE_EXPORT_COMPILE_COMMANDS)
  set_target_properties(_core PROPERTIES UNITY_BUILD ON)
endif()

add_custom_command(
  OUTPUT _blas.c
  COMMAND ${Python_EXECUTABLE} -m cython -3 --module-name nearwise._blas
          ${CMAKE_CURRENT_SOURCE_DIR}/src/_blas.pyx -o _blas.c
  DEPENDS src/_blas.pyx
  VERBATIM)
python_add_library(_blas MODULE WITH_SOABI ${CMAKE_CURRENT_BINARY_DIR}/_blas.c)

install(TARGETS _core _blas LIBRARY DESTINATION nearwise)
