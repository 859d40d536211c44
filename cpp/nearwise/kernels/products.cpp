#include "nearwise/kernels/products.hpp"

#include <vector>

#include "nearwise/support/blas.hpp"

namespace nearwise {
namespace {

Team team_for_product(Index rows, Index inner, Index outer, const Team& team) {
  return team.for_work(static_cast<double>(rows) * static_cast<double>(inner * outer))
      .at_most(kMostBlasCallers);
}

// An equal number of blocks for each worker, long enough to repay BLAS's packing.
Index rows_per_block(Index rows, const Team& team) {
  constexpr Index kLongest = 2048;
  return std::max<Index>(1, ceil_div(rows, round_up(ceil_div(rows + 1, kLongest), team.size())));
}

}  // namespace

template <class T>
void project(Matrix<const T> points, Matrix<const T> map, Matrix<T> embedding,
             const Team& everyone) {
  const Team team = team_for_product(points.rows, points.cols, map.rows, everyone);
  team.share_ranges(points.rows, rows_per_block(points.rows, team),
                    [&](Index begin, Index end, int) {
                      gemm(points.slice(begin, end), Op::kAsIs, map, Op::kTransposed,
                           embedding.slice(begin, end));
                    });
}

template <class T>
void backproject(Matrix<const T> gradient, Matrix<const T> points, Matrix<double> result,
                 const Team& everyone) {
  const Team team = team_for_product(points.rows, points.cols, gradient.cols, everyone);
  const Index size = result.rows * result.cols;
  const Index step = rows_per_block(points.rows, team);
  std::vector<Buffer<double>> sums(team.size());
  std::vector<Buffer<T>> blocks(team.size());

  team.deal(ceil_div(points.rows, step), [&](Index block, int worker) {
    if (sums[worker].size() == 0) sums[worker] = Buffer<double>(size, 0);
    blocks[worker].reserve(size);
    const Index begin = block * step;
    const Index end = std::min(points.rows, begin + step);
    gemm(gradient.slice(begin, end), Op::kTransposed, points.slice(begin, end), Op::kAsIs,
         Matrix<T>{blocks[worker].data(), result.rows, result.cols});
    for (Index at = 0; at < size; ++at) sums[worker][at] += blocks[worker][at];
  });

  std::fill_n(result.data, size, 0.0);
  for (const Buffer<double>& sum : sums) {
    for (Index at = 0; at < sum.size(); ++at) result.data[at] += sum[at];
  }
}

#define NEARWISE_INSTANTIATE(T)                                                    \
  template void project(Matrix<const T>, Matrix<const T>, Matrix<T>, const Team&); \
  template void backproject(Matrix<const T>, Matrix<const T>, Matrix<double>, const Team&);
NEARWISE_INSTANTIATE(float)
NEARWISE_INSTANTIATE(double)

}  // namespace nearwise
