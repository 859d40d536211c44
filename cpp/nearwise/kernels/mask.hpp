// How to search among the rows that a mask keeps. Every route gives the same result.
#pragma once

#include <cstring>
#include <vector>

#include "nearwise/support/arrays.hpp"

namespace nearwise {

enum class MaskRoute : std::uint8_t {
  kFilter,  // scan every item, and pass over the hits that are masked
  kList,    // measure each kept item
  kIndex,   // index the kept items for this search
};

struct MaskPlan {
  MaskRoute route;
  std::vector<Row> kept;  // unless the route is kFilter
};

inline MaskRoute cheapest_route(double kept_fraction, Index n_queries) {
  // Costs for an item, as multiples of one query's scan of it in a batch, measured at 384 columns.
  constexpr double kReadCodes = 6;
  constexpr double kReadRow = 45;
  constexpr double kMeasure = 8;
  constexpr double kBuild = 1000;
  // An index of more than this would take much memory, and save little time.
  constexpr double kMostKept = 0.25;
  const auto queries = static_cast<double>(n_queries);
  const double list = kept_fraction * (kReadRow + kMeasure * queries);
  const double index = kept_fraction * (kBuild + queries);
  if (kept_fraction > kMostKept || kReadCodes + queries < std::min(list, index))
    return MaskRoute::kFilter;
  return list <= index ? MaskRoute::kList : MaskRoute::kIndex;
}

inline std::vector<Row> kept_rows(const std::uint8_t* mask, Index size) {
  std::vector<Row> kept;
  for (Index first = 0; first < size; first += 8) {
    std::uint64_t word = 1;
    if (first + 8 <= size) std::memcpy(&word, mask + first, sizeof word);
    for (Index row = first; word != 0 && row < std::min(size, first + 8); ++row) {
      if (mask[row] != 0) kept.push_back(static_cast<Row>(row));
    }
  }
  return kept;
}

inline MaskPlan plan_mask(const std::uint8_t* mask, Index size, Index n_queries) {
  if (mask == nullptr || size == 0) return {MaskRoute::kFilter, {}};
  // A sample comes first, since to read the whole mask can take longer than a narrow query does.
  // Its places are multiples of the golden ratio, which no periodic mask lines up with.
  constexpr std::uint32_t kSample = 128;
  double sampled = 0;
  for (std::uint32_t at = 0; at < kSample; ++at) {
    const std::uint32_t place = at * 0x9e3779b9U;  // wraps, leaving the fractional part
    sampled += mask[(place * size) >> 32] != 0;
  }
  if (cheapest_route(sampled / kSample, n_queries) == MaskRoute::kFilter)
    return {MaskRoute::kFilter, {}};
  std::vector<Row> kept = kept_rows(mask, size);
  const double fraction = static_cast<double>(kept.size()) / static_cast<double>(size);
  return {cheapest_route(fraction, n_queries), std::move(kept)};
}

}  // namespace nearwise
