// The squared distance by which every search ranks.
#pragma once

#include "nearwise/simd/dispatch.hpp"
#include "nearwise/support/stored_rows.hpp"

namespace nearwise {

// In float64 and in a fixed order, so that ties break the same way on every CPU.
template <class Asked, class Stored>
double exact_distance(const Asked* a, const Stored* b, Index dim) {
  const auto square = [&](Index axis) {
    const double difference = double{a[axis]} - double{b[axis]};
    return difference * difference;
  };
  double parts[simd::kExactParts] = {};
  Index axis = 0;
  if constexpr (std::is_same_v<Asked, Stored> && !std::is_same_v<Asked, Half>) {
    if (dim >= simd::kWideAxes) axis = simd::kernels<Asked>().sum_squares(a, b, dim, parts);
  }
  for (; axis + simd::kExactParts <= dim; axis += simd::kExactParts) {
    for (Index part = 0; part < simd::kExactParts; ++part) parts[part] += square(axis + part);
  }
  double total = ((parts[0] + parts[1]) + (parts[2] + parts[3])) +
                 ((parts[4] + parts[5]) + (parts[6] + parts[7]));
  for (; axis < dim; ++axis) total += square(axis);
  return total;
}

template <class T>
double exact_distance(StoredRows<T> queries, Row query, StoredRows<T> items, Row item) {
  return items.with_row(item, [&](const auto* stored) {
    return queries.with_row(
        query, [&](const auto* asked) { return exact_distance(asked, stored, items.cols); });
  });
}

}  // namespace nearwise
