// The coordinate frame of a sweep: centred, and rotated to the principal axes (PCA) so that the
// first few coordinates already show most pairs to be far apart.
#pragma once

#include <vector>

#include "nearwise/simd/table.hpp"
#include "nearwise/support/stored_rows.hpp"
#include "nearwise/support/team.hpp"

namespace nearwise {

// With all the axes, distances change only by rounding. With the leading ones they are lower
// bounds.
enum class Axes : bool { kAll, kLeading };

template <class T>
class Frame {
 public:
  // `n_anchors` is how many anchors to expect, which decides whether rotating is worth its cost.
  Frame(StoredRows<T> points, Selection items, Index n_anchors, Axes axes, const Team& team);

  Index dim() const { return stages_.ends[stages_.count - 1]; }
  const simd::Stages& stages() const { return stages_; }
  // Bounds the rounding error of ‖a‖² + ‖b‖² - 2a·b in this frame, relative to ‖a‖² + ‖b‖².
  T relative_error() const { return relative_error_; }
  const std::vector<T>& centre() const { return centre_; }
  const std::vector<double>& axes() const { return axes_; }
  // The fraction of the variance in the axes before `end`, or 0 if they are not rotated.
  double variance_before(Index end) const;

  // The selected rows in this frame. Throws std::overflow_error if their squares would overflow.
  Buffer<T> transform(StoredRows<T> points, Selection selection, const Team& team) const;
  // Rotates vectors, such as gradients, back to the caller's axes. The frame must have them all.
  void rotate_back(Matrix<T> vectors, const Team& team) const;

 private:
  bool is_truncated() const { return dim() < input_dim_; }
  void find_axes(StoredRows<T> points, Selection items, Axes axes, const Team& team);
  Buffer<double> sample(StoredRows<T> points, Selection items, Index size, double phase,
                        const Team& team) const;

  Index input_dim_;
  std::vector<T> centre_;
  std::vector<double> axes_;  // as rows, by descending variance; empty if not rotated
  std::vector<double> variances_;
  simd::Stages stages_;
  T relative_error_;
};

}  // namespace nearwise
