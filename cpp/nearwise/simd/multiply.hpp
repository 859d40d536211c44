// The matrix product of the chosen instruction set, with the scratch memory that it needs.
#pragma once

#include "nearwise/simd/dispatch.hpp"
#include "nearwise/support/arrays.hpp"

namespace nearwise {

enum class Update : bool { kSet, kAdd };

// On one thread.
template <class T>
void multiply(Strided<const T> a, Strided<const T> b, Strided<T> c, Update update = Update::kSet) {
  if (c.rows == 0 || c.cols == 0) return;
  if (a.cols <= 0) {
    for (Index row = 0; update == Update::kSet && row < c.rows; ++row) {
      std::fill_n(c.data + row * c.row_step, c.cols, T{0});
    }
    return;
  }
  const Index depth = std::min(b.rows, simd::kMaxDepth);
  const Index packed =
      std::min<Index>(depth * round_up(b.cols, simd::kMaxLanes), simd::kPackedBytes / sizeof(T));
  Buffer<T> scratch(packed + depth * simd::kCopiedRows);
  simd::kernels<T>().multiply(a, b, c, update == Update::kAdd, scratch.data(), &scratch[packed]);
}

}  // namespace nearwise
