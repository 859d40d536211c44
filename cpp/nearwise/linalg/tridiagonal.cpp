#include "nearwise/linalg/tridiagonal.hpp"

#include <cmath>
#include <numeric>

#include "nearwise/simd/multiply.hpp"

namespace nearwise {
namespace {

constexpr Index kStripeRows = 16;
constexpr Index kBlockReflectors = 64;
constexpr Index kVectorsPerTask = 132;

// A step's rows are summed in parts that only the size decides, so any team gets the same bits.
Index count_parts(Index size) {
  Index parts = 1;
  while (parts < 16 && size >= 384 * parts) parts *= 2;
  return parts;
}

double dot(const double* a, const double* b, Index count) {
  return std::transform_reduce(a, a + count, b, 0.0);
}

void add_multiple(double factor, const double* from, Index count, double* to) {
  for (Index at = 0; at < count; ++at) to[at] += factor * from[at];
}

}  // namespace

Tridiagonal::Tridiagonal(Matrix<const double> matrix, double scale, const Team& team)
    : diagonal(matrix.rows),
      off_diagonal(matrix.rows),
      size_(matrix.rows),
      // An odd number of cache lines, so that the rows fall in different cache sets.
      stride_(round_up(size_, 16) + 8),
      rows_(size_ * stride_),
      taus_(size_) {
  team.parallel_for_ranges(size_, 256, [&](Index begin, Index end, int) {
    for (Index row = begin; row < end; ++row) {
      std::fill_n(&rows_[row * stride_], stride_, 0.0);
      add_multiple(scale, matrix[row], row + 1, &rows_[row * stride_]);
    }
  });
  reduce(team);
}

// From the last row up. A reflection changes the rows above by -v wᵀ - w vᵀ, and that waits for
// the next step's product with them, so that a step reads the matrix once.
void Tridiagonal::reduce(const Team& team) {
  const Index n_parts = count_parts(size_);
  Buffer<double> products(n_parts * stride_, 0);
  Buffer<double> w(stride_, 0);
  const double* last_v = w.data();
  Index row = size_;

  const auto next_step = [&] {
    if (row < size_) {
      last_v = &rows_[row * stride_];
      std::fill_n(w.data(), row, 0.0);
      for (Index part = 0; part < n_parts; ++part) {
        add_multiple(taus_[row], &products[part * stride_], row, w.data());
      }
      add_multiple(-taus_[row] / 2 * dot(w.data(), last_v, row), last_v, row, w.data());
    }
    double* entries = &rows_[--row * stride_];
    add_multiple(-last_v[row], w.data(), row + 1, entries);
    add_multiple(-w[row], last_v, row + 1, entries);
    make_reflector(row);
    return row > 0;
  };
  team.parallel_rounds(n_parts, next_step, [&](Index part) {
    const simd::Reflections step{last_v, w.data(), &rows_[row * stride_],
                                 &products[part * stride_]};
    std::fill_n(step.product, row, 0.0);
    for (Index begin = part * kStripeRows; begin < row; begin += n_parts * kStripeRows) {
      simd::instruction_set().table->reflect_rows(step, rows_.data(), stride_, begin,
                                                  std::min(row, begin + kStripeRows));
    }
  });
}

// Replaces a row with the reflector that leaves only its last entry before the diagonal.
void Tridiagonal::make_reflector(Index row) {
  double* v = &rows_[row * stride_];
  diagonal[row] = v[row];
  v[row] = 0;
  if (row == 0) return;
  const double last = v[row - 1];
  const double rest_sq = dot(v, v, row - 1);
  off_diagonal[row] = last;
  // So small a rest is far below the matrix's rounding, and its squares may have underflowed.
  if (rest_sq < 1e-200) return;
  const double length = -std::copysign(std::sqrt(rest_sq + last * last), last);
  const double factor = 1 / (last - length);
  for (Index col = 0; col < row - 1; ++col) v[col] *= factor;
  v[row - 1] = 1;
  off_diagonal[row] = length;
  taus_[row] = (length - last) / length;
}

Strided<const double> Tridiagonal::reflectors(Index begin, Index end) const {
  return {&rows_[begin * stride_], end - begin, end, stride_, 1};
}

// The U for which these reflections' product is I + Vᵀ U: the WY form of Bischof and Van Loan.
std::vector<double> Tridiagonal::block_factor(Index begin, Index end) const {
  const Strided<const double> v = reflectors(begin, end);
  std::vector<double> gram(v.rows * v.rows);
  multiply(v, transposed(v), strided<double>({gram.data(), v.rows, v.rows}));
  std::vector<double> u(v.rows * end);
  for (Index at = v.rows - 1; at >= 0; --at) {
    const double factor = -taus_[begin + at];
    add_multiple(factor, v.data + at * stride_, end, &u[at * end]);
    for (Index later = at + 1; later < v.rows; ++later) {
      add_multiple(factor * gram[at * v.rows + later], &u[later * end], end, &u[at * end]);
    }
  }
  return u;
}

void Tridiagonal::back_transform(Matrix<double> vectors, const Team& team) const {
  std::vector<std::vector<double>> factors(ceil_div(size_, kBlockReflectors));
  team.parallel_for_ranges(size_, kBlockReflectors, [&](Index begin, Index end, int) {
    factors[begin / kBlockReflectors] = block_factor(begin, end);
  });
  const Index step = team.even_step(vectors.rows, kVectorsPerTask);
  team.parallel_for_ranges(vectors.rows, step, [&](Index first, Index last, int) {
    Buffer<double> scratch((last - first) * kBlockReflectors);
    for (Index begin = 0; begin < size_; begin += kBlockReflectors) {
      const Index end = std::min(size_, begin + kBlockReflectors);
      const auto some = column_range(strided(vectors.slice(first, last)), 0, end);
      const auto dots = strided<double>({scratch.data(), last - first, end - begin});
      const auto u =
          strided<const double>({factors[begin / kBlockReflectors].data(), end - begin, end});
      multiply(constant(some), transposed(reflectors(begin, end)), dots);
      multiply(constant(dots), u, some, Update::kAdd);
    }
  });
}

}  // namespace nearwise
