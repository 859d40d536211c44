#include "nearwise/sweep/codes.hpp"

#include <cmath>
#include <cstring>
#include <numeric>

#include "nearwise/simd/dispatch.hpp"
#include "nearwise/sweep/centre.hpp"

namespace nearwise {
namespace {

constexpr int kItemLevels = 127;
constexpr Index kMixedAxes = 16;
// Covers every rounding in float32, of which a bound has under ten, each at most 2⁻²⁴.
constexpr double kSlack = 0x1p-19;
// In units, these keep every product of a scan a normal float32.
constexpr double kSmallest = 0x1p-40;
constexpr double kLargest = 0x1p40;

// The Walsh-Hadamard transform across 16 equal parts of a row, which makes distances 4 times as
// long. It spreads out the largest coordinates, which would otherwise set a coarse scale.
void mix(double* values, Index count) {
  for (Index half = count / kMixedAxes; half < count; half *= 2) {
    for (double* low = values; low < values + count; low += 2 * half) {
      for (Index at = 0; at < half; ++at) {
        const double sum = low[at] + low[at + half];
        low[at + half] = low[at] - low[at + half];
        low[at] = sum;
      }
    }
  }
}

// In several parts, so that no step waits for the one before. `count` is a multiple of 8.
template <class Term, class Combine>
double reduce(Index count, Term term, Combine combine) {
  double parts[8] = {};
  for (Index at = 0; at < count; at += 8) {
    for (Index part = 0; part < 8; ++part) parts[part] = combine(parts[part], term(at + part));
  }
  return std::accumulate(parts, parts + 8, 0.0, combine);
}

// The largest norm of the values that share a 16-bit sum.
double largest_half_run(const double* values, Index count) {
  double largest = 0;
  for (Index first = 0; first < count; first += simd::kRunAxes) {
    double squares[simd::kGroupAxes] = {};
    for (Index at = first; at < std::min(count, first + simd::kRunAxes); at += simd::kGroupAxes) {
      for (Index part = 0; part < simd::kGroupAxes; ++part)
        squares[part] += values[at + part] * values[at + part];
    }
    largest = std::max({largest, squares[0] + squares[1], squares[2] + squares[3]});
  }
  return std::sqrt(largest);
}

template <class T>
double typical_coordinate(StoredRows<T> points, Selection rows, const std::vector<T>& centre) {
  std::vector<double> largest(std::min<Index>(rows.size, 31));
  const auto size = static_cast<Index>(largest.size());
  for (Index at = 0; at < size; ++at) {
    const Row row = rows[at * rows.size / size];
    for (Index axis = 0; axis < points.cols; ++axis) {
      largest[at] = std::max(largest[at], std::abs(double{points.at(row, axis)} - centre[axis]));
    }
  }
  std::sort(largest.begin(), largest.end());
  const Index zeros = std::count(largest.begin(), largest.end() - 1, 0.0);
  return std::exp2(std::clamp(std::logb(largest[(zeros + size) / 2]), -500.0, 500.0));
}

}  // namespace

template <class T>
Codes<T>::Codes(StoredRows<T> points, std::vector<Row> items, const Team& team)
    : kernels_(*simd::instruction_set().codes),
      items_(std::move(items)),
      centre_(sampled_median(points, select(items_))),
      unit_(typical_coordinate(points, select(items_), centre_)),
      padded_dim_(round_up(points.cols, kMixedAxes)),
      codes_(n_chunks() * simd::kCodeChunkItems * padded_dim_),
      scales_(n_chunks() * simd::kCodeChunkItems, 0),
      norms_sq_(scales_.size(), kInfinity<float>),
      residuals_(scales_.size(), 0) {
  team.for_work(64.0 * static_cast<double>(codes_.size()))
      .parallel_for(n_chunks(), [&](Index number, int) { pack_chunk(points, number); });
}

template <class T>
typename Codes<T>::Summary Codes<T>::encode(StoredRows<T> points, Row row, int levels,
                                            double* scratch, std::int8_t* codes) const {
  const Index count = padded_dim_;
  points.centre_row(row, centre_.data(), scratch);
  std::fill(scratch + dim(), scratch + count, 0.0);
  check_coordinates(scratch, dim(), largest_coordinate<T>(dim()));
  const double to_units = 1 / (4 * unit_);
  for (Index at = 0; at < count; ++at) scratch[at] *= to_units;
  mix(scratch, count);

  const double largest = reduce(
      count, [&](Index at) { return std::abs(scratch[at]); },
      [](double a, double b) { return a > b ? a : b; });
  if (largest > kLargest) {
    std::fill_n(codes, count, 0);
    return {0, 0, kInfinity<float>};  // no pair with this row is ruled out
  }
  // Rounding 32 values adds under 3 to their norm.
  const auto scale = static_cast<float>(
      std::max({largest / levels, largest_half_run(scratch, count) / (2 * levels - 3), kSmallest}));
  const double step = scale;
  const double to_steps = 1 / step;
  std::int32_t code_squares = 0;
  for (Index at = 0; at < count; ++at) {
    // Adding and subtracting this rounds to the nearest whole number.
    const double code = (scratch[at] * to_steps + 0x1.8p52) - 0x1.8p52;
    scratch[at] -= code * step;
    const auto whole = static_cast<std::int32_t>(code);
    codes[at] = static_cast<std::int8_t>(whole);
    code_squares += whole * whole;
  }
  const double norm_sq = step * step * code_squares;
  const double residual =
      std::sqrt(reduce(count, [&](Index at) { return scratch[at] * scratch[at]; }, std::plus<>()));
  return {scale, static_cast<float>(norm_sq * (1 - kSlack)),
          static_cast<float>((residual + kSmallest * (1 + std::sqrt(norm_sq))) * (1 + kSlack))};
}

template <class T>
void Codes<T>::pack_chunk(StoredRows<T> points, Index number) {
  const Index width = kernels_.panel_width;
  const Index first = number * simd::kCodeChunkItems;
  const std::uint32_t bias = kernels_.item_bias * 0x01010101U;
  std::vector<double> scratch(padded_dim_);
  std::vector<std::int8_t> codes(padded_dim_);
  for (Index item = first; item < first + simd::kCodeChunkItems; ++item) {
    if (item < select(items_).size) {
      const Summary summary =
          encode(points, items_[item], kItemLevels, scratch.data(), codes.data());
      scales_[item] = summary.scale;
      norms_sq_[item] = summary.norm_sq;
      residuals_[item] = summary.residual;
    }
    std::uint8_t* to =
        &codes_[item / width * width * padded_dim_ + item % width * simd::kGroupAxes];
    for (Index axis = 0; axis < padded_dim_; axis += simd::kGroupAxes) {
      std::uint32_t group = 0;
      std::memcpy(&group, &codes[axis], sizeof group);
      group ^= bias;  // adding 128 to a byte flips its top bit
      std::memcpy(to + axis * width, &group, sizeof group);
    }
  }
}

template <class T>
simd::CodedChunk Codes<T>::chunk(Index number) const {
  const Index first = number * simd::kCodeChunkItems;
  return {&codes_[first * padded_dim_],
          padded_dim_,
          &scales_[first],
          &norms_sq_[first],
          &residuals_[first],
          static_cast<Row>(first)};
}

template <class T>
CodedQueries Codes<T>::encode_queries(StoredRows<T> points, Selection rows) const {
  const Index n_sums = 2 * ceil_div(padded_dim_, simd::kRunAxes);
  CodedQueries coded{Buffer<std::int8_t>(rows.size * padded_dim_),
                     Buffer<std::int16_t>(rows.size * n_sums, 0),
                     {},
                     {}};
  std::vector<double> scratch(padded_dim_);
  for (Index at = 0; at < rows.size; ++at) {
    std::int8_t* codes = &coded.codes[at * padded_dim_];
    std::int16_t* sums = &coded.run_sums[at * n_sums];
    const Summary summary = encode(points, rows[at], kernels_.query_levels, scratch.data(), codes);
    for (Index axis = 0; axis < padded_dim_; axis += 2) {
      std::int16_t& sum = sums[axis / simd::kRunAxes * 2 + axis / 2 % 2];
      sum = static_cast<std::int16_t>(sum + codes[axis] + codes[axis + 1]);
    }
    coded.queries.push_back({codes, sums, std::accumulate(sums, sums + n_sums, 0), summary.scale,
                             summary.norm_sq, kInfinity<float>});
    coded.residuals.push_back(summary.residual);
  }
  return coded;
}

template <class T>
float Codes<T>::reach(double radius_sq, float query_residual) const {
  // The floor covers squares that underflow in float64.
  const double radius = std::sqrt(radius_sq + std::numeric_limits<double>::min()) / unit_;
  if (radius > kLargest * kMaxCodedAxes) return kInfinity<float>;
  return static_cast<float>(radius * (1 + kSlack) + query_residual);
}

template <class T>
double Codes<T>::lower_bound(simd::CodeHit hit, float query_residual) const {
  const double between_codes = std::sqrt(std::max<double>(hit.distance_sq, 0)) * (1 - kSlack);
  const double bound = std::max(between_codes - query_residual - residuals_[hit.item], 0.0) * unit_;
  return std::max(bound * bound - std::numeric_limits<double>::min(), 0.0);
}

template <class T>
void bound_distances(Matrix<const T> points, Matrix<const T> queries, Matrix<double> bounds,
                     const Team& team) {
  const Codes<T> codes(points, listed({nullptr, points.rows}), team);
  const CodedQueries coded = codes.encode_queries(queries, {nullptr, queries.rows});
  team.parallel_for_ranges(queries.rows, simd::kCodeStripRows, [&](Index begin, Index end, int) {
    simd::CodeHit hits[simd::kCodeStripRows][simd::kCodeChunkItems];
    Index counts[simd::kCodeStripRows];
    for (Index number = 0; number < codes.n_chunks(); ++number) {
      codes.kernels().scan(&coded.queries[begin], end - begin, codes.chunk(number), &hits[0][0],
                           counts);
      for (Index query = begin; query < end; ++query) {
        std::for_each_n(hits[query - begin], counts[query - begin], [&](simd::CodeHit hit) {
          bounds[query][hit.item] = codes.lower_bound(hit, coded.residuals[query]);
        });
      }
    }
  });
}

template class Codes<float>;
template class Codes<double>;
template void bound_distances(Matrix<const float>, Matrix<const float>, Matrix<double>,
                              const Team&);
template void bound_distances(Matrix<const double>, Matrix<const double>, Matrix<double>,
                              const Team&);

}  // namespace nearwise
