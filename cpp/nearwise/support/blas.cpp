#include "nearwise/support/blas.hpp"

#include <atomic>
#include <chrono>
#include <stdexcept>
#include <thread>

#include "nearwise/support/fork.hpp"

namespace nearwise {
namespace {

BlasRoutines blas{};
BlasThreadLimits thread_limits;

// A polled counter, since a fork could leave a mutex locked.
std::atomic<Index> callers{0};
constexpr std::chrono::microseconds kPollInterval{200};
[[maybe_unused]] const bool resets_callers = call_in_forked_child([] { callers = 0; });

bool try_to_join() {
  for (Index seen = callers; seen < kMaxBlasCallers;) {
    if (callers.compare_exchange_weak(seen, seen + 1)) return true;
  }
  return false;
}

// For its lifetime, the thread is one of BLAS's callers, and BLAS starts no threads for it.
class BlasCall {
 public:
  BlasCall() {
    while (!try_to_join()) std::this_thread::sleep_for(kPollInterval);
    if (thread_limits.swap_mkl != nullptr) mkl_limit_ = thread_limits.swap_mkl(1);
    if (thread_limits.get_openmp != nullptr) openmp_limit_ = thread_limits.get_openmp();
    if (openmp_limit_ != 1) thread_limits.set_openmp(1);
  }
  ~BlasCall() {
    if (openmp_limit_ != 1) thread_limits.set_openmp(openmp_limit_);
    if (mkl_limit_ != 1) thread_limits.swap_mkl(mkl_limit_);
    --callers;
  }
  BlasCall(const BlasCall&) = delete;
  BlasCall& operator=(const BlasCall&) = delete;

 private:
  int mkl_limit_ = 1;
  int openmp_limit_ = 1;
};

// Fortran reads a row-major matrix as its transpose, so our upper triangle is its lower.
constexpr char kOurUpperTriangle = 'L';
constexpr char kOurLowerTriangle = 'U';

int as_int(Index value) { return static_cast<int>(value); }
int leading(Index cols) { return as_int(std::max<Index>(cols, 1)); }

}  // namespace

void set_blas(const BlasRoutines& routines) { blas = routines; }
void set_blas_thread_limits(const BlasThreadLimits& limits) { thread_limits = limits; }

void close_blas() {
  callers += kMaxBlasCallers;
  while (callers > kMaxBlasCallers) std::this_thread::sleep_for(kPollInterval);
}

void add_scatter(Matrix<const double> rows, Matrix<double> scatter) {
  char triangle = kOurUpperTriangle;
  char op = 'N';
  int n = as_int(rows.cols);
  int k = as_int(rows.rows);
  int stride = leading(rows.cols);
  double one = 1;
  const BlasCall call;
  blas.dsyrk(&triangle, &op, &n, &k, &one, const_cast<double*>(rows.data), &stride, &one,
             scatter.data, &stride);
}

void solve_rows(Matrix<const double> lower, bool transposes, Matrix<double> rows) {
  char side = 'L';
  char triangle = kOurLowerTriangle;
  char op = transposes ? 'N' : 'T';
  char has_unit_diagonal = 'N';
  int size = as_int(rows.cols);
  int count = as_int(rows.rows);
  double one = 1;
  const BlasCall call;
  blas.dtrsm(&side, &triangle, &op, &has_unit_diagonal, &size, &count, &one,
             const_cast<double*>(lower.data), &size, rows.data, &size);
}

// No BlasCall, since this routine uses neither buffers nor threads.
double secular_root(const double* poles, const double* z, Index size, double rho, Index number,
                    double* gaps) {
  int count = as_int(size);
  int from_one = as_int(number + 1);
  int status = 0;
  double root = 0;
  blas.dlaed4(&count, &from_one, const_cast<double*>(poles), const_cast<double*>(z), gaps, &rho,
              &root, &status);
  if (status != 0) throw std::domain_error("an eigenvalue did not converge");
  return root;
}

}  // namespace nearwise
