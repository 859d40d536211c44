// Row-major wrappers for BLAS and LAPACK. None is linked: the host supplies function pointers.
#pragma once

#include "nearwise/support/arrays.hpp"

namespace nearwise {

// The Fortran routines, in the order in which the host lists them.
struct BlasRoutines {
  void (*dsyrk)(char*, char*, int*, int*, double*, double*, int*, double*, double*, int*);
  void (*dtrsm)(char*, char*, char*, char*, int*, int*, double*, double*, int*, double*, int*);
  void (*dlaed4)(int*, int*, double*, double*, double*, double*, double*, int*);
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

// Call these once, before any kernel.
void set_blas(const BlasRoutines& routines);
void set_blas_thread_limits(const BlasThreadLimits& limits);

// Waits for the calls under way, and holds later ones for ever. Call it before the process exits,
// when BLAS frees the buffers that they would use.
void close_blas();

// Adds rowsᵀ rows to the upper triangle of `scatter`.
void add_scatter(Matrix<const double> rows, Matrix<double> scatter);

// Replaces each row b with the x of L x = b, or of Lᵀ x = b, for a lower triangular L.
void solve_rows(Matrix<const double> lower, bool transposes, Matrix<double> rows);

// An eigenvalue λ of diag(poles) + ρ z zᵀ, numbered from the lowest. The poles ascend, ρ > 0 and
// ‖z‖ ≤ 1. `gaps` gets poles - λ, or with under three poles, the eigenvector.
// Throws std::domain_error if LAPACK fails.
double secular_root(const double* poles, const double* z, Index size, double rho, Index number,
                    double* gaps);

}  // namespace nearwise
