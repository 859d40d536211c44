# The numerical core. It builds by itself too, with its tests: cmake -S cpp -B build/core
cmake_minimum_required(VERSION 3.20)
project(nearwise_core LANGUAGES CXX)

option(NEARWISE_WERROR "Treat compiler warnings as errors" OFF)
# On macOS and Windows, a second OpenMP runtime beside scikit-learn's can abort the process.
string(COMPARE EQUAL "${CMAKE_SYSTEM_NAME}" Linux is_linux)
option(NEARWISE_OPENMP "Use OpenMP where the compiler has it, and not the core's pool" ${is_linux})
set(NEARWISE_SANITIZE "" CACHE STRING "The sanitizers to build with, as -fsanitize takes them")

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "nearwise needs GCC or Clang, for their vector extensions")
elseif(WIN32 AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  message(FATAL_ERROR "On Windows nearwise needs Clang, since GCC does not align the stack for AVX")
endif()

add_library(nearwise_options INTERFACE)
target_compile_features(nearwise_options INTERFACE cxx_std_17)
target_include_directories(nearwise_options INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(nearwise_options INTERFACE
  -Wall -Wextra -Wshadow $<$<BOOL:${NEARWISE_WERROR}>:-Werror>)
target_compile_definitions(nearwise_options INTERFACE $<$<PLATFORM_ID:Windows>:NOMINMAX>)
if(NEARWISE_SANITIZE)
  set(sanitizers -fsanitize=${NEARWISE_SANITIZE} -fno-sanitize-recover=all)
  target_compile_options(nearwise_options INTERFACE ${sanitizers} -O1 -g1 -D_GLIBCXX_ASSERTIONS)
  target_link_options(nearwise_options INTERFACE ${sanitizers})
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

add_library(nearwise_core STATIC
  nearwise/kernels/affinity.cpp
  nearwise/kernels/batch_softmax.cpp
  nearwise/kernels/cluster_neighbors.cpp
  nearwise/kernels/coded_join.cpp
  nearwise/kernels/coded_search.cpp
  nearwise/kernels/contrastive.cpp
  nearwise/kernels/energy.cpp
  nearwise/kernels/graphical_lasso.cpp
  nearwise/kernels/hinge.cpp
  nearwise/kernels/impostors.cpp
  nearwise/kernels/linkage.cpp
  nearwise/kernels/listed_search.cpp
  nearwise/kernels/listed_softmax.cpp
  nearwise/kernels/neighbor_sample.cpp
  nearwise/kernels/neighbors.cpp
  nearwise/kernels/network.cpp
  nearwise/kernels/pair_graph.cpp
  nearwise/kernels/quadratic.cpp
  nearwise/kernels/regression.cpp
  nearwise/kernels/scatter.cpp
  nearwise/kernels/softmax.cpp
  nearwise/kernels/sparse_search.cpp
  nearwise/linalg/eigen.cpp
  nearwise/linalg/products.cpp
  nearwise/linalg/rank_one_update.cpp
  nearwise/linalg/tridiagonal.cpp
  nearwise/simd/dispatch.cpp
  nearwise/support/blas.cpp
  nearwise/support/pool.cpp
  nearwise/sweep/codes.cpp
  nearwise/sweep/dense_sweep.cpp
  nearwise/sweep/direction_tree.cpp
  nearwise/sweep/frame.cpp
  nearwise/sweep/panels.cpp
  nearwise/sweep/spatial_order.cpp
  nearwise/sweep/stages.cpp)
find_package(Threads REQUIRED)
target_link_libraries(nearwise_core PUBLIC nearwise_options Threads::Threads ${CMAKE_DL_LIBS})
# Outside the vector kernels nothing is fused, so ties break alike on every CPU.
target_compile_options(nearwise_core PRIVATE -ffp-contract=off -fno-math-errno)

# Compiles simd/<source>.cpp with the options that follow, as the table `name`.
function(add_kernel_table name source)
  add_library(nearwise_${name} OBJECT nearwise/simd/${source}.cpp)
  target_link_libraries(nearwise_${name} PRIVATE nearwise_options)
  target_compile_definitions(nearwise_${name} PRIVATE NEARWISE_TABLE=${name})
  target_compile_options(nearwise_${name} PRIVATE -ffp-contract=fast -fno-math-errno ${ARGN})
  target_sources(nearwise_core PRIVATE $<TARGET_OBJECTS:nearwise_${name}>)
endfunction()

# On Windows and macOS, CMAKE_SYSTEM_PROCESSOR is this machine's, and may not be the target's.
set(architecture ${ZIG_TARGET} ${CMAKE_OSX_ARCHITECTURES})
if(NOT architecture)
  set(architecture ${CMAKE_SYSTEM_PROCESSOR})
elseif(architecture MATCHES ";")
  message(FATAL_ERROR "nearwise builds for one architecture at a time, and not for ${architecture}")
endif()

add_kernel_table(baseline_table table)
if(architecture MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma)
  set(avx512 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma)
  add_kernel_table(avx2_table table ${avx2})
  add_kernel_table(avx512_table table ${avx512})
  add_kernel_table(avx2_codes code_table ${avx2})
  add_kernel_table(avx512_codes code_table ${avx512})
  add_kernel_table(avx512_vnni_codes code_table ${avx512} -mavx512vnni)
  target_compile_definitions(nearwise_core PRIVATE NEARWISE_HAS_X86_TABLES)
elseif(architecture MATCHES "aarch64|arm64")
  # Every Arm Mac has the dot products, and its compiler assumes them.
  add_kernel_table(dotprod_codes code_table $<$<NOT:$<PLATFORM_ID:Darwin>>:-march=armv8.2-a+dotprod>)
  target_compile_definitions(nearwise_core PRIVATE NEARWISE_HAS_ARM_TABLES)
endif()

# Only these two files get OpenMP's flags, so builds with and without it share all the other objects.
add_library(nearwise_threads OBJECT nearwise/support/fork.cpp nearwise/support/team.cpp)
target_link_libraries(nearwise_threads PRIVATE nearwise_options)
target_sources(nearwise_core PRIVATE $<TARGET_OBJECTS:nearwise_threads>)
if(NEARWISE_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
endif()
if(OpenMP_CXX_FOUND)
  target_link_libraries(nearwise_threads PRIVATE OpenMP::OpenMP_CXX)
  target_link_libraries(nearwise_core INTERFACE $<LINK_ONLY:OpenMP::OpenMP_CXX>)
endif()

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR OR BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
