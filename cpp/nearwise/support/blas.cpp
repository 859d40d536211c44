#include "nearwise/support/blas.hpp"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

namespace nearwise {
namespace {

BlasRoutines blas{};
BlasThreadLimits thread_limits;

// A polled counter, since a fork could leave a mutex locked.
std::atomic<Index> callers{0};
constexpr std::chrono::microseconds kPollInterval{200};
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { callers = 0; });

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

int as_int(Index value) { return static_cast<int>(value); }
int leading(Index cols) { return as_int(std::max<Index>(cols, 1)); }

}  // namespace

void set_blas(const BlasRoutines& routines, const BlasThreadLimits& limits) {
  blas = routines;
  thread_limits = limits;
}

void close_blas() {
  callers += kMaxBlasCallers;
  while (callers > kMaxBlasCallers) std::this_thread::sleep_for(kPollInterval);
}

template <class T>
void gemm(Matrix<const T> a, Op op_a, Matrix<const T> b, Op op_b, Matrix<T> product) {
  BlasRoutines::Gemm<T> routine = nullptr;
  if constexpr (std::is_same_v<T, float>) {
    routine = blas.sgemm;
  } else {
    routine = blas.dgemm;
  }
  char first_op = static_cast<char>(op_b);
  char second_op = static_cast<char>(op_a);
  int m = as_int(product.cols);
  int n = as_int(product.rows);
  int k = as_int(op_a == Op::kAsIs ? a.cols : a.rows);
  int lda = leading(a.cols);
  int ldb = leading(b.cols);
  int ldc = leading(product.cols);
  T one = 1;
  T zero = 0;
  const BlasCall call;
  routine(&first_op, &second_op, &m, &n, &k, &one, const_cast<T*>(b.data), &ldb,
          const_cast<T*>(a.data), &lda, &zero, product.data, &ldc);
}

template void gemm(Matrix<const float>, Op, Matrix<const float>, Op, Matrix<float>);
template void gemm(Matrix<const double>, Op, Matrix<const double>, Op, Matrix<double>);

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

bool diagonalize(Matrix<double> matrix, double* eigenvalues) {
  char want_vectors = 'V';
  char triangle = kOurUpperTriangle;
  int n = as_int(matrix.rows);
  int work_size = 1 + 6 * n + 2 * n * n;
  int index_size = 3 + 5 * n;
  int status = 0;
  std::vector<double> work(work_size);
  std::vector<int> indices(index_size);
  const BlasCall call;
  blas.dsyevd(&want_vectors, &triangle, &n, matrix.data, &n, eigenvalues, work.data(), &work_size,
              indices.data(), &index_size, &status);
  return status == 0;
}

}  // namespace nearwise
