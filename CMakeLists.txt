cmake_minimum_required(VERSION 3.20)
project(nearwise LANGUAGES C CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

add_subdirectory(cpp)

pybind11_add_module(_core NO_EXTRAS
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
target_link_libraries(_core PRIVATE nearwise_core)
# As one unit, pybind11 is compiled once, in a third of the time. clang-tidy needs the files apart.
if(NOT CMAKE_EXPORT_COMPILE_COMMANDS)
  set_target_properties(_core PROPERTIES UNITY_BUILD ON)
endif()

add_custom_command(
  OUTPUT _blas.c
  COMMAND Python::Interpreter -m cython -3 --module-name nearwise._blas
          ${CMAKE_CURRENT_SOURCE_DIR}/src/_blas.pyx -o _blas.c
  DEPENDS src/_blas.pyx
  VERBATIM)
python_add_library(_blas MODULE WITH_SOABI ${CMAKE_CURRENT_BINARY_DIR}/_blas.c)

install(TARGETS _core _blas LIBRARY DESTINATION nearwise)
