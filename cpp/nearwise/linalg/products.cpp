#include "nearwise/linalg/products.hpp"

#include <vector>

#include "nearwise/simd/multiply.hpp"
#include "nearwise/support/blas.hpp"

namespace nearwise {
namespace {

// A block of rows is long enough to repay packing the other factor.
constexpr Index kMaxRows = 2048;
// A block that is copied should stay in cache too.
constexpr Index kMaxCopiedRows = 512;

Team team_for_product(Index rows, Index inner, Index outer, const Team& team) {
  return team.for_work(static_cast<double>(rows) * static_cast<double>(inner * outer));
}

// a aᵀ, from the half of it that is on or under the diagonal.
template <class T>
void multiply_by_transpose(Strided<const T> a, Matrix<T> product, const Team& team) {
  constexpr Index kRows = 96;
  const Index n_tasks = ceil_div(a.rows, kRows);
  team.parallel_for(n_tasks, [&](Index task, int) {
    const Index begin = (n_tasks - 1 - task) * kRows;  // the longest first
    const Index end = std::min(a.rows, begin + kRows);
    multiply(row_range(a, begin, end), transposed(row_range(a, 0, end)),
             column_range(strided(product.slice(begin, end)), 0, end));
    for (Index col = 0; col < begin; ++col) {
      for (Index row = begin; row < end; ++row) product[col][row] = product[row][col];
    }
  });
}

}  // namespace

template <class T>
void matmul(Strided<const T> a, Strided<const T> b, Matrix<T> product, const Team& full_team) {
  const Team team = team_for_product(a.rows, a.cols, b.cols, full_team);
  if (a.data == b.data && a.rows == b.cols && a.row_step == b.col_step &&
      a.col_step == b.row_step) {
    return multiply_by_transpose(a, product, team);
  }
  const Strided<T> c = strided(product);
  // Each task packs all of b that it needs, so the longer side is the one to split.
  if (c.rows >= c.cols) {
    team.parallel_for_ranges(c.rows, team.even_step(c.rows, kMaxRows),
                             [&](Index begin, Index end, int) {
                               multiply(row_range(a, begin, end), b, row_range(c, begin, end));
                             });
  } else {
    team.parallel_for_ranges(c.cols, round_up(team.even_step(c.cols, kMaxRows), simd::kMaxLanes),
                             [&](Index begin, Index end, int) {
                               multiply(a, column_range(b, begin, end),
                                        column_range(c, begin, end));
                             });
  }
}

template <class T>
void project(Matrix<const T> points, Matrix<const T> map, Matrix<T> embedding, const Team& team) {
  matmul(strided(points), transposed(strided(map)), embedding, team);
}

template <class T>
void affine_map(Matrix<const T> points, const T* centre, Matrix<const T> map, const T* offset,
                Matrix<T> embedding, const Team& full_team) {
  const Team team = team_for_product(points.rows, points.cols, map.rows, full_team);
  std::vector<Buffer<T>> scratch(team.size());
  team.parallel_for_ranges(
      points.rows, team.even_step(points.rows, kMaxCopiedRows),
      [&](Index begin, Index end, int worker) {
        scratch[worker].reserve((end - begin) * points.cols);
        const Matrix<T> centred{scratch[worker].data(), end - begin, points.cols};
        for (Index row = begin; row < end; ++row) {
          std::transform(points[row], points[row + 1], centre, centred[row - begin],
                         std::minus<>());
        }
        project<T>(centred, map, embedding.slice(begin, end), Team());
        for (Index row = begin; row < end; ++row) {
          std::transform(embedding[row], embedding[row + 1], offset, embedding[row], std::plus<>());
        }
      });
}

template <class T>
void backproject(Matrix<const T> gradient, Matrix<const T> points, Matrix<double> result,
                 const Team& full_team) {
  const Team team = team_for_product(points.rows, points.cols, gradient.cols, full_team);
  const Index size = result.rows * result.cols;
  const Index step = team.even_step(points.rows, kMaxRows);
  std::vector<Buffer<double>> sums(team.size());
  std::vector<Buffer<T>> blocks(team.size());

  team.parallel_for_static(ceil_div(points.rows, step), [&](Index block, int worker) {
    if (sums[worker].size() == 0) sums[worker] = Buffer<double>(size, 0);
    blocks[worker].reserve(size);
    const Index begin = block * step;
    const Index end = std::min(points.rows, begin + step);
    multiply(transposed(strided(gradient.slice(begin, end))), strided(points.slice(begin, end)),
             strided(Matrix<T>{blocks[worker].data(), result.rows, result.cols}));
    for (Index at = 0; at < size; ++at) sums[worker][at] += blocks[worker][at];
  });

  std::fill_n(result.data, size, 0.0);
  for (const Buffer<double>& sum : sums) {
    for (Index at = 0; at < sum.size(); ++at) result.data[at] += sum[at];
  }
}

void solve_triangular(Matrix<const double> lower, bool transposes, Matrix<double> rows,
                      const Team& team) {
  // Of a fixed size, since BLAS's rounding may depend on it.
  constexpr Index kRows = 128;
  team.parallel_for_ranges(rows.rows, kRows, [&](Index begin, Index end, int) {
    solve_rows(lower, transposes, rows.slice(begin, end));
  });
}

#define NEARWISE_INSTANTIATE(T)                                                             \
  template void matmul(Strided<const T>, Strided<const T>, Matrix<T>, const Team&);         \
  template void project(Matrix<const T>, Matrix<const T>, Matrix<T>, const Team&);          \
  template void affine_map(Matrix<const T>, const T*, Matrix<const T>, const T*, Matrix<T>, \
                           const Team&);                                                    \
  template void backproject(Matrix<const T>, Matrix<const T>, Matrix<double>, const Team&);
NEARWISE_INSTANTIATE(float)
NEARWISE_INSTANTIATE(double)

}  // namespace nearwise
