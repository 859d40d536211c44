// Compiled once for each instruction set, with NEARWISE_TABLE naming the result.
#include "nearwise/simd/table.hpp"

#include "nearwise/simd/products.hpp"
#include "nearwise/simd/reflections.hpp"
#include "nearwise/simd/rows.hpp"
#include "nearwise/simd/sampling.hpp"
#include "nearwise/simd/tiles.hpp"
#include "nearwise/simd/weights.hpp"

namespace nearwise::simd {
namespace {

template <class T>
constexpr Kernels<T> collect() {
  return {kLanes<T>,        kWidth<T>,          find_hits<T>,       tile_distances<T>,
          tile_gradient<T>, sum_squares<T>,     signed_distance<T>, row_distances<T>,
          row_gradient<T>,  add_differences<T>, pair_distances<T>,  pair_gradient<T>,
          minima<T>,        exponentiate<T>,    scale_by_class<T>,  hinge<T>,
          multiply<T>,      expand_squares<T>,  total<T>,           dot<T>,
          row_dots<T>,      moment<T>,          scale_by_offset<T>, plain_distances<T>,
          divide<T>,        affinities<T>,      find_keys<T>,       list_distances<T>,
          listed_vote<T>,   round_slopes<T>,    list_gradient<T>};
}

}  // namespace

// A constant initialiser: no code from this file runs until the CPU has been checked.
constexpr Table NEARWISE_TABLE = {collect<float>(), collect<double>(), reflect_rows};

}  // namespace nearwise::simd
