// Views of the caller's arrays, and aligned storage of our own.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <new>

#include "nearwise/support/types.hpp"

namespace nearwise {

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

constexpr Index ceil_div(Index count, Index step) { return (count + step - 1) / step; }
constexpr Index round_up(Index count, Index step) { return ceil_div(count, step) * step; }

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

// Some rows of a matrix, by number. Without a list, it is the first `size` rows.
struct Selection {
  const Row* list = nullptr;
  Index size = 0;

  Row operator[](Index at) const { return list != nullptr ? list[at] : static_cast<Row>(at); }
};

// An array that starts on a cache line. It is left uninitialised, so that the thread which fills
// a page is the first to touch it.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(Index size)
      : data_(static_cast<T*>(::operator new(sizeof(T) * size, kAlignment))), size_(size) {}
  Buffer(Index size, T value) : Buffer(size) { std::fill_n(data(), size, value); }

  T* data() { return data_.get(); }
  const T* data() const { return data_.get(); }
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
  static constexpr std::align_val_t kAlignment{64};
  struct Release {
    void operator()(T* data) const { ::operator delete(data, kAlignment); }
  };
  std::unique_ptr<T, Release> data_;
  Index size_ = 0;
};

}  // namespace nearwise
