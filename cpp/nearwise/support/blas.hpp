// Row-major wrappers for BLAS and LAPACK. None is linked: the host supplies function pointers.
#pragma once

#include "nearwise/support/arrays.hpp"

namespace nearwise {

// The Fortran routines, in the order in which the host lists them.
struct BlasRoutines {
  template <class T>
  using Gemm = void (*)(char*, char*, int*, int*, int*, T*, T*, int*, T*, int*, T*, T*, int*);

  Gemm<float> sgemm;
  Gemm<double> dgemm;
  void (*dsyrk)(char*, char*, int*, int*, double*, double*, int*, double*, double*, int*);
  void (*dsyevd)(char*, char*, int*, double*, int*, double*, double*, int*, int*, int*, int*);
};

// The limits that a BLAS keeps for each calling thread: MKL's, and OpenMP's for one built on that.
// Each is null where the BLAS has none.
struct BlasThreadLimits {
  int (*swap_mkl)(int) = nullptr;
  int (*get_openmp)() = nullptr;
  void (*set_openmp)(int) = nullptr;
};

// OpenBLAS has a fixed table of buffers, and aborts when more threads than that call it at once.
// Any further callers in the process wait their turn, so a larger team gains nothing.
constexpr Index kMaxBlasCallers = 64;

// Call once, before any kernel.
void set_blas(const BlasRoutines& routines, const BlasThreadLimits& limits = {});

// Waits for the calls under way, and holds later ones for ever. Call it before the process exits,
// when BLAS frees the buffers that they would use.
void close_blas();

enum class Op : char { kAsIs = 'N', kTransposed = 'T' };

// product = op(a) op(b)
template <class T>
void gemm(Matrix<const T> a, Op op_a, Matrix<const T> b, Op op_b, Matrix<T> product);

// Adds rowsᵀ rows to the upper triangle of `scatter`.
void add_scatter(Matrix<const double> rows, Matrix<double> scatter);

// Replaces a symmetric matrix, given by its upper triangle, with its eigenvectors as rows, for
// ascending eigenvalues. Returns false if LAPACK fails.
bool diagonalize(Matrix<double> matrix, double* eigenvalues);

}  // namespace nearwise
