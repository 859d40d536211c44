// Column-major loops that stand in for the host's BLAS, for the arguments that the core passes.
#include "check.hpp"

namespace nearwise::testing {
namespace {

template <class T>
void gemm(char* op_a, char* op_b, int* m, int* n, int* k, T*, T* a, int* lda, T* b, int* ldb, T*,
          T* c, int* ldc) {
  for (int row = 0; row < *m; ++row) {
    for (int col = 0; col < *n; ++col) {
      T sum = 0;
      for (int at = 0; at < *k; ++at) {
        sum += (*op_a == 'N' ? a[row + at * *lda] : a[at + row * *lda]) *
               (*op_b == 'N' ? b[at + col * *ldb] : b[col + at * *ldb]);
      }
      c[row + col * *ldc] = sum;
    }
  }
}

void syrk(char*, char*, int* n, int* k, double*, double* a, int* lda, double*, double* c,
          int* ldc) {
  for (int at = 0; at < *k; ++at) {
    for (int col = 0; col < *n; ++col) {
      for (int row = col; row < *n; ++row) {
        c[row + col * *ldc] += a[row + at * *lda] * a[col + at * *lda];
      }
    }
  }
}

// Sweeps must be exact under any orthogonal axes, so a fixed reflection serves as well as
// eigenvectors. The steep spectrum makes the frame use stages.
void reflect(char*, char*, int* n, double* a, int*, double* values, double*, int*, int*, int*,
             int* status) {
  for (int row = 0; row < *n; ++row) {
    values[row] = std::pow(1.2, row);
    for (int col = 0; col < *n; ++col) a[row * *n + col] = (row + col == *n - 1 ? 1 : 0) - 2.0 / *n;
  }
  *status = 0;
}

}  // namespace

BlasRoutines plain_blas() { return {gemm<float>, gemm<double>, syrk, reflect}; }

}  // namespace nearwise::testing
