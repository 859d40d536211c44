// Column-major loops that stand in for the host's BLAS, for the arguments that the core passes.
#include "check.hpp"

namespace nearwise::testing {
namespace {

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

// By bisection on the distance from the nearer pole, so that the gaps keep their digits.
void secular(int* n, int* from_one, double* poles, double* z, double* gaps, double* rho,
             double* root, int* status) {
  const int below = *from_one - 1;
  const auto is_past_root = [&](int pole, double offset) {
    double sum = 1 / *rho;
    for (int at = 0; at < *n; ++at) {
      gaps[at] = (poles[at] - poles[pole]) - offset;
      sum += z[at] * z[at] / gaps[at];
    }
    return sum > 0;
  };
  const bool is_last = below == *n - 1;
  double far = is_last ? 2 * *rho : (poles[below + 1] - poles[below]) / 2;
  const bool is_above = is_last || is_past_root(below, far);
  const int pole = is_above ? below : below + 1;
  const double sign = is_above ? 1 : -1;
  double near = far * 1e-60;
  for (int step = 0; step < 64; ++step) {
    const double middle = std::sqrt(near * far);
    (is_past_root(pole, sign * middle) == is_above ? far : near) = middle;
  }
  *root = poles[pole] + sign * far;
  *status = 0;
  if (*n > 2) return;
  const double length = std::hypot(z[0] / gaps[0], *n == 2 ? z[1] / gaps[1] : 0);
  for (int at = 0; at < *n; ++at) gaps[at] = z[at] / gaps[at] / length;
}

}  // namespace

BlasRoutines plain_blas() { return {syrk, nullptr, secular}; }

}  // namespace nearwise::testing
