// Views of the caller's arrays, and aligned storage of our own.
#pragma once

#ifdef __linux__
#include <sys/mman.h>
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <new>
#include <vector>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "nearwise/support/types.hpp"

namespace nearwise {

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

constexpr Index ceil_div(Index count, Index step) { return (count + step - 1) / step; }
constexpr Index round_up(Index count, Index step) { return ceil_div(count, step) * step; }

// Element `step` of start, start + 1, start - 1, start + 2, ..., modulo `count`.
constexpr Index alternating_index(Index start, Index step, Index count) {
  const Index at = step % 2 == 1 ? start + (step + 1) / 2 : start - step / 2;
  return at < 0 ? at + count : at >= count ? at - count : at;
}

// A non-owning view of a row-major matrix.
template <class T>
struct Matrix {
  T* data = nullptr;
  Index rows = 0;
  Index cols = 0;

  T* operator[](Index row) const { return data + row * cols; }
  Matrix slice(Index begin, Index end) const { return {(*this)[begin], end - begin, cols}; }
  operator Matrix<const T>() const { return {data, rows, cols}; }
};

template <class T>
Strided<T> strided(Matrix<T> matrix) {
  return {matrix.data, matrix.rows, matrix.cols, matrix.cols, 1};
}

template <class T>
Strided<const T> constant(Strided<T> matrix) {
  return {matrix.data, matrix.rows, matrix.cols, matrix.row_step, matrix.col_step};
}

template <class T>
Strided<T> transposed(Strided<T> matrix) {
  return {matrix.data, matrix.cols, matrix.rows, matrix.col_step, matrix.row_step};
}

template <class T>
Strided<T> row_range(Strided<T> matrix, Index begin, Index end) {
  return {matrix.data + begin * matrix.row_step, end - begin, matrix.cols, matrix.row_step,
          matrix.col_step};
}

template <class T>
Strided<T> column_range(Strided<T> matrix, Index begin, Index end) {
  return transposed(row_range(transposed(matrix), begin, end));
}

// Some rows of a matrix, by number. Without a list, it is the first `size` rows.
struct Selection {
  const Row* list = nullptr;
  Index size = 0;

  Row operator[](Index at) const { return list != nullptr ? list[at] : static_cast<Row>(at); }
};

inline Selection select(const std::vector<Row>& rows) {
  return {rows.data(), static_cast<Index>(rows.size())};
}

inline std::vector<Row> listed(Selection rows) {
  std::vector<Row> list(rows.size);
  for (Index at = 0; at < rows.size; ++at) list[at] = rows[at];
  return list;
}

// Asks for huge pages behind a large array, as numpy does. They cost far fewer faults to fill.
inline void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kHugePage = std::size_t{1} << 21;
  if (std::align(kHugePage, kHugePage, data, bytes) != nullptr) {
    madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
#endif
}

// An array that starts on a cache line. It is left uninitialised, so that the thread which fills
// a page is the first to touch it.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  // It aligns a plain block. glibc's aligned allocation cannot reuse a freed block of the same
  // size, so with that the heap would grow at every step of a fit.
  explicit Buffer(Index size) : block_(new std::byte[sizeof(T) * size + kAlignment]), size_(size) {
    const std::size_t bytes = sizeof(T) * size;
    std::size_t room = bytes + kAlignment;
    void* start = block_.get();
    data_ = static_cast<T*>(std::align(kAlignment, bytes, start, room));
#ifdef __SANITIZE_ADDRESS__
    __asan_poison_memory_region(block_.get(), bytes + kAlignment - room);
    __asan_poison_memory_region(data_ + size, room - bytes);
#endif
    advise_huge_pages(data(), bytes);
  }
  Buffer(Index size, T value) : Buffer(size) { std::fill_n(data(), size, value); }

  T* data() { return data_; }
  const T* data() const { return data_; }
  T& operator[](Index at) { return data()[at]; }
  const T& operator[](Index at) const { return data()[at]; }
  Index size() const { return size_; }

  // Makes room for `size` values, keeping the first `kept`.
  void reserve(Index size, Index kept = 0) {
    if (size <= size_) return;
    Buffer larger(std::max(size, 2 * size_));
    std::copy_n(data(), kept, larger.data());
    *this = std::move(larger);
  }

 private:
  static constexpr std::size_t kAlignment = 64;
  std::unique_ptr<std::byte[]> block_;
  T* data_ = nullptr;
  Index size_ = 0;
};

}  // namespace nearwise
