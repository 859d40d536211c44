#include "nearwise/kernels/affinity.hpp"

#include <vector>

#include "nearwise/simd/multiply.hpp"

namespace nearwise {
namespace {

// A tile of affinities stays in cache between the product that makes it and the one that uses it.
constexpr Index kRows = 240;
constexpr Index kColumns = 384;

// Some rows of one class, and where that class ends.
struct Band {
  Index begin;
  Index end;
  Index class_end;
};

}  // namespace

template <class T>
void affinity_sums(Matrix<const T> points, const std::int64_t* bounds, Index n_classes,
                   const T* scales, double* degrees, Matrix<T> later, const Team& full_team) {
  const simd::Kernels<T>& kernels = simd::kernels<T>();
  std::vector<Band> bands;
  double n_pairs = 0;
  for (Index group = 0; group < n_classes; ++group) {
    const Index end = bounds[group + 1];
    for (Index begin = bounds[group]; begin < end; begin += kRows) {
      bands.push_back({begin, std::min(end, begin + kRows), end});
      n_pairs += static_cast<double>((bands.back().end - begin) * (end - begin));
    }
  }
  // Padded, since the last vector of a tile may reach past the last row.
  Buffer<T> norms(points.rows + simd::kMaxLanes, 0);
  Buffer<T> padded_scales(points.rows + simd::kMaxLanes, 1);
  std::copy_n(scales, points.rows, padded_scales.data());
  for (Index row = 0; row < points.rows; ++row) {
    norms[row] = kernels.dot(points[row], points[row], points.cols);
  }
  std::fill_n(later.data, later.rows * later.cols, T{0});

  const Team team = full_team.for_work(n_pairs * static_cast<double>(2 * points.cols + 20));
  std::vector<Buffer<double>> sums(team.size());
  std::vector<Buffer<T>> scratch(team.size());
  team.parallel_for_static(static_cast<Index>(bands.size()), [&](Index task, int worker) {
    if (sums[worker].size() == 0) sums[worker] = Buffer<double>(points.rows, 0);
    scratch[worker].reserve((kRows + 1) * kColumns);
    const Band band = bands[task];
    const Matrix<T> tile{scratch[worker].data(), band.end - band.begin, kColumns};
    T* column_sums = tile[kRows];

    for (Index first = band.begin; first < band.class_end; first += kColumns) {
      const Index count = std::min(kColumns, band.class_end - first);
      const Index padded = round_up(count, kernels.lanes);
      const auto items = strided(points.slice(first, first + count));
      const auto filled = column_range(strided(tile), 0, count);
      multiply(strided(points.slice(band.begin, band.end)), transposed(items), filled);
      std::fill_n(column_sums, padded, T{0});
      for (Index row = band.begin; row < band.end; ++row) {
        // A product of -inf is an affinity of 0: for the row itself, those before it, and padding.
        T* products = tile[row - band.begin];
        std::fill_n(products, std::clamp<Index>(row + 1 - first, 0, count), -kInfinity<T>);
        std::fill(products + count, products + padded, -kInfinity<T>);
        sums[worker][row] += kernels.affinities(products, norms[row], &norms[first], scales[row],
                                                &padded_scales[first], padded, column_sums);
      }
      for (Index at = 0; at < count; ++at) sums[worker][first + at] += column_sums[at];
      multiply(constant(filled), items, strided(later.slice(band.begin, band.end)), Update::kAdd);
      team.check_cancelled();
    }
  });

  std::fill_n(degrees, points.rows, 0.0);
  for (const Buffer<double>& sum : sums) {
    for (Index row = 0; row < sum.size(); ++row) degrees[row] += sum[row];
  }
}

template void affinity_sums(Matrix<const float>, const std::int64_t*, Index, const float*, double*,
                            Matrix<float>, const Team&);
template void affinity_sums(Matrix<const double>, const std::int64_t*, Index, const double*,
                            double*, Matrix<double>, const Team&);

}  // namespace nearwise
