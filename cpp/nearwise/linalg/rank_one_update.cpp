#include "nearwise/linalg/rank_one_update.hpp"

#include <cmath>
#include <numeric>

#include "nearwise/simd/multiply.hpp"
#include "nearwise/support/blas.hpp"

namespace nearwise {
namespace {

constexpr Index kRootsPerTask = 32;
constexpr Index kMaxVectorsPerTask = 264;
constexpr double kTolerance = 4 * std::numeric_limits<double>::epsilon();

// The blocks in which an eigenvector is not zero.
enum class Support : std::uint8_t { kFirst, kBoth, kSecond };

// The eigenproblem of diag(values) + ρ z zᵀ.
class Merge {
 public:
  Merge(double* values, Strided<double> vectors, Index middle, double coupling)
      : values_(values), vectors_(vectors), middle_(middle), rho_(2 * std::abs(coupling)) {
    for (Index row = 0; row < vectors.rows; ++row) {
      const bool is_first = row < middle;
      const double end =
          is_first ? vector(row)[middle - 1] : std::copysign(1, coupling) * vector(row)[middle];
      poles_.push_back({row, end * std::sqrt(0.5), is_first ? Support::kFirst : Support::kSecond});
    }
    std::sort(poles_.begin(), poles_.end(),
              [&](const Pole& a, const Pole& b) { return values[a.row] < values[b.row]; });
  }

  void run(const Team& team) {
    deflate();
    const auto size = static_cast<Index>(poles_.size());
    if (size == 0) return;
    Buffer<double> coefficients(size * size);
    solve({coefficients.data(), size, size}, team);
    combine({coefficients.data(), size, size}, team);
  }

 private:
  struct Pole {
    Index row;
    double z;
    Support support;
  };

  double* vector(Index row) const { return vectors_.data + row * vectors_.row_step; }

  // Drops the eigenpairs that the update leaves as they are, to within rounding.
  void deflate() {
    std::vector<Pole> kept;
    for (Pole pole : poles_) {
      if (rho_ * std::abs(pole.z) <= kTolerance) continue;
      if (!kept.empty() && absorb(pole, kept.back())) kept.pop_back();
      kept.push_back(pole);
    }
    poles_ = std::move(kept);
  }

  // If two eigenvalues are as good as equal, rotates their vectors so that one has all of z.
  bool absorb(Pole& pole, const Pole& other) {
    const double length = std::hypot(pole.z, other.z);
    const double cosine = pole.z / length;
    const double sine = other.z / length;
    const double gap = values_[pole.row] - values_[other.row];
    if (std::abs(gap * cosine * sine) > kTolerance) return false;
    double* a = vector(pole.row);
    double* b = vector(other.row);
    for (Index col = 0; col < vectors_.cols; ++col) {
      const double rotated = cosine * a[col] + sine * b[col];
      b[col] = cosine * b[col] - sine * a[col];
      a[col] = rotated;
    }
    values_[pole.row] -= gap * sine * sine;
    values_[other.row] += gap * sine * sine;
    pole.z = length;
    if (pole.support != other.support) pole.support = Support::kBoth;
    return true;
  }

  // Writes the new eigenvalues, and the eigenvectors as rows over the poles.
  void solve(Matrix<double> result, const Team& team) {
    const Index size = result.rows;
    std::vector<double> old_values(size);
    std::vector<double> z(size);
    for (Index at = 0; at < size; ++at) {
      old_values[at] = values_[poles_[at].row];
      z[at] = poles_[at].z;
    }
    team.parallel_for_ranges(size, kRootsPerTask, [&](Index begin, Index end, int) {
      for (Index at = begin; at < end; ++at) {
        values_[poles_[at].row] =
            secular_root(old_values.data(), z.data(), size, rho_, at, result[at]);
      }
    });
    if (size <= 2) return;

    // The z for which those roots are exact keeps the vectors orthogonal (Gu and Eisenstat, 1995).
    team.parallel_for_ranges(size, 4 * kRootsPerTask, [&](Index begin, Index end, int) {
      double squares[4 * kRootsPerTask];
      std::fill_n(squares, end - begin, -1.0);
      for (Index root = 0; root < size; ++root) {
        for (Index at = begin; at < end; ++at) {
          squares[at - begin] *=
              result[root][at] / (at == root ? 1 : old_values[at] - old_values[root]);
        }
      }
      for (Index at = begin; at < end; ++at)
        z[at] = std::copysign(std::sqrt(squares[at - begin]), z[at]);
    });
    team.parallel_for_ranges(size, kRootsPerTask, [&](Index begin, Index end, int) {
      for (Index root = begin; root < end; ++root) {
        double* row = result[root];
        std::transform(z.begin(), z.end(), row, row, std::divides<>());
        const double factor = 1 / std::sqrt(std::transform_reduce(row, row + size, row, 0.0));
        for (Index at = 0; at < size; ++at) row[at] *= factor;
      }
    });
  }

  // Multiplies the coefficients by the old vectors, in an order that lets it skip their zeros.
  void combine(Matrix<const double> coefficients, const Team& team) {
    const Index size = coefficients.rows;
    const Index width = vectors_.cols;
    std::vector<Row> order;
    Index ends[3] = {};
    for (const Support support : {Support::kFirst, Support::kBoth, Support::kSecond}) {
      for (Row at = 0; at < size; ++at) {
        if (poles_[at].support == support) order.push_back(at);
      }
      ends[static_cast<int>(support)] = select(order).size;
    }
    Buffer<double> old(size * width);
    team.parallel_for_ranges(size, kRootsPerTask, [&](Index begin, Index end, int) {
      for (Index at = begin; at < end; ++at)
        std::copy_n(vector(poles_[order[at]].row), width, &old[at * width]);
    });

    team.parallel_for_ranges(
        size, team.even_step(size, kMaxVectorsPerTask), [&](Index begin, Index end, int) {
          Buffer<double> scratch((end - begin) * (size + width));
          const Matrix<double> sorted{scratch.data(), end - begin, size};
          const Matrix<double> rows{sorted[end - begin], end - begin, width};
          for (Index root = begin; root < end; ++root) {
            for (Index at = 0; at < size; ++at)
              sorted[root - begin][at] = coefficients[root][order[at]];
          }
          const auto multiply_part = [&](Index first, Index last, Index left, Index right) {
            const auto part =
                row_range(strided<const double>({old.data(), size, width}), first, last);
            multiply(constant(column_range(strided(sorted), first, last)),
                     column_range(part, left, right), column_range(strided(rows), left, right));
          };
          multiply_part(0, ends[1], 0, middle_);
          multiply_part(ends[0], size, middle_, width);
          for (Index root = begin; root < end; ++root)
            std::copy_n(rows[root - begin], width, vector(poles_[root].row));
        });
  }

  double* values_;
  Strided<double> vectors_;
  Index middle_;
  double rho_;
  std::vector<Pole> poles_;  // by ascending eigenvalue
};

}  // namespace

void merge_eigenpairs(double* values, Strided<double> vectors, Index middle, double coupling,
                      const Team& team) {
  Merge(values, vectors, middle, coupling).run(team);
}

}  // namespace nearwise
