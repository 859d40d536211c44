// Rows that are worked on as T, but may be stored as float16.
#pragma once

#include <cstring>

#include "nearwise/support/arrays.hpp"

namespace nearwise {

// A finite IEEE binary16 number. Baseline x86-64 has no instruction that widens one.
struct Half {
  std::uint16_t bits;

  operator float() const {
    const std::int32_t magnitude = bits & 0x7fff;
    const std::int32_t is_subnormal = magnitude < 0x400 ? -1 : 0;
    // A subnormal is read with the leading 1 of the least normal number, which is then taken off.
    // No subnormal float arises, so this holds where the CPU flushes those to zero.
    const float value = from_bits((magnitude << 13) + ((112 - is_subnormal) << 23)) -
                        from_bits(is_subnormal & (113 << 23));
    return value * from_bits(0x3f800000U | (bits & 0x8000U) << 16);
  }

 private:
  static float from_bits(std::uint32_t word) {
    float value = 0;
    std::memcpy(&value, &word, sizeof value);
    return value;
  }
};

template <class T>
class StoredRows {
 public:
  StoredRows(Matrix<const T> full) : rows(full.rows), cols(full.cols), full_(full.data) {}
  explicit StoredRows(Matrix<const Half> halves)
      : rows(halves.rows), cols(halves.cols), halves_(halves.data) {}

  bool is_half() const { return halves_ != nullptr; }
  // Only if they are not float16.
  Matrix<const T> full() const { return {full_, rows, cols}; }

  // Calls `visit` with a pointer to the row, of whichever type it is stored in.
  template <class Visit>
  auto with_row(Index row, Visit visit) const {
    return is_half() ? visit(halves_ + row * cols) : visit(full_ + row * cols);
  }

  T at(Index row, Index axis) const {
    return with_row(row, [&](const auto* values) -> T { return values[axis]; });
  }

  // Inlined, or GCC would see a function with no effect and drop its calls.
  [[gnu::always_inline]] void prefetch_row(Index row) const {
    const Index bytes = cols * (is_half() ? Index{sizeof(Half)} : Index{sizeof(T)});
    const char* start =
        is_half() ? reinterpret_cast<const char*>(halves_) : reinterpret_cast<const char*>(full_);
    for (Index at = 0; at < bytes; at += 64) __builtin_prefetch(start + row * bytes + at);
  }

  void copy_row(Index row, T* to) const {
    with_row(row, [&](const auto* values) { std::copy_n(values, cols, to); });
  }

  void centre_row(Index row, const T* centre, double* to) const {
    with_row(row, [&](const auto* values) {
      for (Index axis = 0; axis < cols; ++axis) to[axis] = double{values[axis]} - centre[axis];
    });
  }

  Index rows;
  Index cols;

 private:
  const T* full_ = nullptr;
  const Half* halves_ = nullptr;
};

}  // namespace nearwise
