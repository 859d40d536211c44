// Plain aliases, safe to include from code compiled for any instruction set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace nearwise {

using Index = std::ptrdiff_t;

// Row numbers and class labels. 32 bits halve the memory of every list of pairs.
using Row = std::int32_t;

struct Pair {
  Row anchor;
  Row item;
};

// A matrix with any steps between its rows and its columns, of which one must be 1.
template <class T>
struct Strided {
  T* data;
  Index rows;
  Index cols;
  Index row_step;
  Index col_step;
};

// An integer as wide as T, so that a vector of labels lines up with a vector of distances.
template <class T>
using Label = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;

}  // namespace nearwise
