#include "nearwise/kernels/products.hpp"

#include <vector>

#include "nearwise/support/blas.hpp"

namespace nearwise {
namespace {

Team team_for_product(Index rows, Index inner, Index outer, const Team& team) {
  return team.for_work(static_cast<double>(rows) * static_cast<double>(inner * outer))
      .at_most(kMaxBlasCallers);
}

// An equal number of blocks for each worker, long enough to repay BLAS's packing.
Index rows_per_block(Index rows, const Team& team) {
  constexpr Index kMaxRows = 2048;
  return std::max<Index>(1, ceil_div(rows, round_up(ceil_div(rows + 1, kMaxRows), team.size())));
}

}  // namespace

template <class T>
void project(Matrix<const T> points, Matrix<const T> map, Matrix<T> embedding,
             const Team& full_team) {
  const Team team = team_for_product(points.rows, points.cols, map.rows, full_team);
  team.parallel_for_ranges(points.rows, rows_per_block(points.rows, team),
                           [&](Index begin, Index end, int) {
                             gemm(points.slice(begin, end), Op::kAsIs, map, Op::kTransposed,
                                  embedding.slice(begin, end));
                           });
}

template <class T>
void backproject(Matrix<const T> gradient, Matrix<const T> points, Matrix<double> result,
                 const Team& full_team) {
  const Team team = team_for_product(points.rows, points.cols, gradient.cols, full_team);
  const Index size = result.rows * result.cols;
  const Index step = rows_per_block(points.rows, team);
  std::vector<Buffer<double>> sums(team.size());
  std::vector<Buffer<T>> blocks(team.size());

  team.parallel_for_static(ceil_div(points.rows, step), [&](Index block, int worker) {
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
