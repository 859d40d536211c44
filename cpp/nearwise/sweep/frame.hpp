// The coordinates that a sweep works in: centred, and turned to the principal axes so that the
// first few coordinates already show most pairs to be far apart. Distances do not change.
#pragma once

#include <vector>

#include "nearwise/simd/table.hpp"
#include "nearwise/support/team.hpp"

namespace nearwise {

template <class T>
class Frame {
 public:
  // `n_anchors` says how much sweeping is to come, and so whether turning will pay.
  Frame(Matrix<const T> points, Selection items, Index n_anchors);

  Index dim() const { return dim_; }
  const simd::Stages& stages() const { return stages_; }
  // Bounds the error of ‖a‖² + ‖b‖² - 2a·b in this frame, as a share of ‖a‖² + ‖b‖².
  T relative_error() const { return relative_error_; }

  // The selected rows in this frame. Throws std::overflow_error if their squares would overflow.
  Buffer<T> transform(Matrix<const T> points, Selection selection, const Team& team) const;
  // Turns vectors of this frame, such as gradients, back to the caller's axes.
  void rotate_back(Matrix<T> vectors, const Team& team) const;

 private:
  void find_axes(Matrix<const T> points, Selection items);
  void centre_row(const T* row, double* centred) const;

  Index dim_;
  std::vector<double> centre_;
  std::vector<double> axes_;  // as rows, strongest first; empty if not turned
  simd::Stages stages_;
  T relative_error_;
};

}  // namespace nearwise
