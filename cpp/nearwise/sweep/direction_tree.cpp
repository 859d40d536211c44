#include "nearwise/sweep/direction_tree.hpp"

#include <array>
#include <cmath>

#include "nearwise/simd/dispatch.hpp"

namespace nearwise {
namespace {

constexpr Index kSample = 128;
constexpr int kPowerSteps = 4;

using Direction = std::array<float, kTreeAxes>;

struct Range {
  Index begin;
  Index end;
};

float dot(const float* a, const float* b) { return simd::kernels<float>().dot(a, b, kTreeAxes); }

void normalise(Direction& vector) {
  const float scale = 1 / std::sqrt(dot(vector.data(), vector.data()) + 1e-30F);
  for (float& entry : vector) entry *= scale;
}

// By the power method on a sample. Its rows are scaled to one length, so no outlier decides.
Direction principal_direction(Matrix<const float> points, const Row* rows, Index count) {
  const Index size = std::min(count, kSample);
  Direction sample[kSample];
  Direction mean{};
  for (Index at = 0; at < size; ++at) {
    std::copy_n(points[rows[at * count / size]], kTreeAxes, sample[at].begin());
    for (Index axis = 0; axis < kTreeAxes; ++axis) mean[axis] += sample[at][axis];
  }
  const float share = 1 / static_cast<float>(size);
  for (Index at = 0; at < size; ++at) {
    for (Index axis = 0; axis < kTreeAxes; ++axis) sample[at][axis] -= share * mean[axis];
    normalise(sample[at]);
  }
  Direction direction = sample[0];
  for (int step = 0; step < kPowerSteps; ++step) {
    Direction next{};
    for (Index at = 0; at < size; ++at) {
      const float weight = dot(sample[at].data(), direction.data());
      for (Index axis = 0; axis < kTreeAxes; ++axis) next[axis] += weight * sample[at][axis];
    }
    normalise(direction = next);
  }
  return direction;
}

Index middle(Range range, Index step) {
  return range.begin + ceil_div(range.end - range.begin, step) / 2 * step;
}

}  // namespace

std::vector<float> arrange_by_directions(Matrix<const float> points, std::vector<Row>& order,
                                         Index leaf_size, Index finest, const Team& team) {
  std::vector<float> splits(ceil_div(points.rows, leaf_size) * kSplitSize);
  std::vector<std::pair<float, Row>> keys(points.rows);
  const auto cut = [&](Range range) {
    return middle(range, range.end - range.begin > leaf_size ? leaf_size : finest);
  };
  const auto split = [&](Range range) {
    const Direction direction =
        principal_direction(points, &order[range.begin], range.end - range.begin);
    for (Index at = range.begin; at < range.end; ++at)
      keys[at] = {dot(points[order[at]], direction.data()), order[at]};
    const Index half = cut(range);
    std::nth_element(keys.begin() + range.begin, keys.begin() + half, keys.begin() + range.end,
                     [](const auto& a, const auto& b) { return a.first < b.first; });
    for (Index at = range.begin; at < range.end; ++at) order[at] = keys[at].second;
    if (half % leaf_size != 0) return;
    *std::copy_n(direction.begin(), kTreeAxes, &splits[half / leaf_size * kSplitSize]) =
        keys[half].first;
  };

  const Team workers = team.for_work(256.0 * static_cast<double>(points.rows));
  std::vector<Range> level;
  if (points.rows > finest) level.push_back({0, points.rows});
  while (!level.empty()) {
    workers.parallel_for(static_cast<Index>(level.size()),
                         [&](Index at, int) { split(level[at]); });
    std::vector<Range> next;
    for (const Range range : level) {
      for (const Range half : {Range{range.begin, cut(range)}, Range{cut(range), range.end}}) {
        if (half.end - half.begin > finest) next.push_back(half);
      }
    }
    level = std::move(next);
  }
  return splits;
}

Index find_leaf(const std::vector<float>& splits, const float* point) {
  Range leaves{0, static_cast<Index>(splits.size()) / kSplitSize};
  while (leaves.end - leaves.begin > 1) {
    const Index half = middle(leaves, 1);
    const float* split = &splits[half * kSplitSize];
    (dot(split, point) < split[kTreeAxes] ? leaves.end : leaves.begin) = half;
  }
  return leaves.begin;
}

}  // namespace nearwise
