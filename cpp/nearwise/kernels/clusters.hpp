// The clusters of an average linkage. The mean of Σ signs (a - b)² + offset(a) + offset(b) between
// two clusters has that same form, so each is kept as its mean and an offset.
#pragma once

#include <cmath>
#include <stdexcept>
#include <utility>

#include "nearwise/kernels/duplicates.hpp"
#include "nearwise/simd/dispatch.hpp"

namespace nearwise {

// A cluster's id is its last point's row. It is open while it may yet be merged.
class Clusters {
 public:
  Clusters(Matrix<const double> points, const double* signs, const double* offsets,
           const Team& team)
      : dim_(points.cols),
        signs_(signs),
        storage_(points.rows * (dim_ + 1)),
        means_{storage_.data(), points.rows, dim_ + 1},
        offsets_(offsets, offsets + points.rows),
        sizes_(points.rows, 1),
        parents_(listed({nullptr, points.rows})),
        open_(parents_),
        is_open_(points.rows, 1) {
    const auto is_in_range = [](double offset) { return std::abs(offset) < 1e300; };
    if (!std::all_of(offsets_.begin(), offsets_.end(), is_in_range))
      throw std::overflow_error("their squared distances overflow; rescale them");
    team.for_work(16.0 * static_cast<double>(storage_.size()))
        .parallel_for_ranges(points.rows, 1024, [&](Index begin, Index end, int) {
          for (Index row = begin; row < end; ++row)
            *std::copy_n(points[row], dim_, means_[row]) = offsets[row];
        });
  }

  Index n_points() const { return means_.rows; }
  Index dim() const { return dim_; }
  const double* signs() const { return signs_; }
  bool has_negative_signs() const { return *std::min_element(signs_, signs_ + dim_) < 0; }
  // With a spare last column, which a search may fill.
  Matrix<double> means() const { return means_; }
  double offset(Row id) const { return offsets_[id]; }
  double size(Row id) const { return sizes_[id]; }
  bool is_open(Row id) const { return is_open_[id] != 0; }
  Index n_closed() const { return n_closed_; }

  // In ascending order.
  const std::vector<Row>& open() {
    open_.erase(std::remove_if(open_.begin(), open_.end(), [&](Row id) { return !is_open(id); }),
                open_.end());
    return open_;
  }

  // The cluster that a point, or an earlier cluster, is now part of.
  Row containing(Row id) {
    while (parents_[id] != id) id = parents_[id] = parents_[parents_[id]];
    return id;
  }

  // The offsets are added first, so that both orders round alike.
  double dissimilarity(Row a, Row b) const {
    return (offsets_[a] + offsets_[b]) + separation(a, b);
  }

  // Before any merge: each point that has a later copy, with the next one, if no pair is nearer.
  std::vector<std::pair<Row, Row>> copies(const Team& team) const {
    std::vector<std::pair<Row, Row>> pairs;
    if (has_negative_signs()) return pairs;
    const double least = *std::min_element(offsets_.begin(), offsets_.end());
    Duplicates duplicates;
    for (Row last : duplicates.set_aside<double>({means_}, {nullptr, n_points()}, team)) {
      if (offsets_[last] > least) continue;
      duplicates.visit_equal_rows(last, [&](Row row) {
        if (row != last) pairs.emplace_back(std::exchange(last, row), row);
        return true;
      });
    }
    return pairs;
  }

  void merge(Row removed, Row kept) {
    const double fraction = sizes_[removed] / (sizes_[removed] + sizes_[kept]);
    offsets_[kept] += fraction * (offsets_[removed] - offsets_[kept]) +
                      fraction * (1 - fraction) * separation(removed, kept);
    std::transform(means_[kept], means_[kept] + dim_, means_[removed], means_[kept],
                   [&](double own, double other) { return own + fraction * (other - own); });
    sizes_[kept] += sizes_[removed];
    parents_[removed] = kept;
    is_open_[removed] = 0;
  }

  void close(Row id) {
    is_open_[id] = 0;
    ++n_closed_;
  }

 private:
  double separation(Row a, Row b) const {
    return kernels_.signed_distance(means_[a], means_[b], signs_, dim_);
  }

  const simd::Kernels<double>& kernels_ = simd::kernels<double>();
  Index dim_;
  const double* signs_;
  Buffer<double> storage_;
  Matrix<double> means_;
  std::vector<double> offsets_;
  std::vector<double> sizes_;
  std::vector<Row> parents_;
  std::vector<Row> open_;
  std::vector<char> is_open_;
  Index n_closed_ = 0;
};

}  // namespace nearwise
