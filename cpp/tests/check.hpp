// Just enough to run checks with no dependency, so that they cross-compile and run under emulators.
#pragma once

#include <cmath>

#include "nearwise/support/blas.hpp"

#define CHECK(condition) ::nearwise::testing::record((condition), #condition, __FILE__, __LINE__)

namespace nearwise::testing {

void record(bool holds, const char* condition, const char* file, int line);

inline bool close(double actual, double expected, double tolerance) {
  return std::abs(actual - expected) <= tolerance * (1 + std::abs(expected));
}

BlasRoutines plain_blas();
void test_blas();
void test_differences();
void test_kernels();
void test_linalg();
void test_lists();
void test_network();
void test_pool();
void test_pool_after_fork();
void test_team();

}  // namespace nearwise::testing
