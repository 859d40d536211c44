#include "nearwise/support/blas.hpp"

#include <vector>

namespace nearwise {
namespace {

BlasRoutines blas{};

// Fortran reads a row-major matrix as its transpose, so our upper triangle is its lower.
constexpr char kOurUpperTriangle = 'L';

int as_int(Index value) { return static_cast<int>(value); }
int leading(Index cols) { return as_int(std::max<Index>(cols, 1)); }

}  // namespace

void set_blas(const BlasRoutines& routines) { blas = routines; }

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
  blas.dsyevd(&want_vectors, &triangle, &n, matrix.data, &n, eigenvalues, work.data(), &work_size,
              indices.data(), &index_size, &status);
  return status == 0;
}

}  // namespace nearwise
