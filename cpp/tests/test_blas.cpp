#include <atomic>
#include <chrono>
#include <thread>
#include <utility>
#include <vector>

#include "check.hpp"

namespace nearwise::testing {
namespace {

std::atomic<Index> inside{0};
std::atomic<Index> too_many{0};
std::atomic<Index> unlimited{0};
thread_local int mkl_limit = 0;
thread_local int openmp_limit = 8;

void slow_syrk(char*, char*, int*, int*, double*, double*, int*, double*, double*, int*) {
  too_many += ++inside > kMaxBlasCallers;
  unlimited += mkl_limit != 1 || openmp_limit != 1;
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  --inside;
}

}  // namespace

void test_blas() {
  BlasRoutines routines = plain_blas();
  routines.dsyrk = slow_syrk;
  set_blas(routines);
  set_blas_thread_limits({[](int limit) { return std::exchange(mkl_limit, limit); },
                          [] { return openmp_limit; }, [](int limit) { openmp_limit = limit; }});

  std::atomic<Index> restored{0};
  std::vector<std::thread> callers(kMaxBlasCallers + 16);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      add_scatter({}, {});
      restored += mkl_limit == 0 && openmp_limit == 8;
    });
  }
  for (std::thread& caller : callers) caller.join();
  CHECK(too_many == 0);
  CHECK(unlimited == 0);
  CHECK(restored == kMaxBlasCallers + 16);
  set_blas(plain_blas());
  set_blas_thread_limits({});
}

}  // namespace nearwise::testing
