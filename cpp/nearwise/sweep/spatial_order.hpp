// Orders points as the leaves of a k-d tree, so that the items of a panel lie close together.
#pragma once

#include <vector>

#include "nearwise/support/team.hpp"

namespace nearwise {

template <class T>
class SpatialOrder {
 public:
  struct Split {
    std::int32_t axis;
    T value;
  };

  SpatialOrder() = default;
  // One that was arranged before, as a single run.
  SpatialOrder(Index size, Index leaf_size, std::vector<Split> splits)
      : size_(size), leaf_size_(leaf_size), splits_(std::move(splits)) {}

  const std::vector<Split>& splits() const { return splits_; }

  // Rearranges each run order[bounds[r]..bounds[r + 1]) of row numbers within itself, splitting
  // only at multiples of `leaf_size`.
  void arrange(Matrix<const T> points, std::vector<Row>& order, const std::vector<Index>& bounds,
               Index leaf_size, const Team& team);

  // The position of the leaf that a new point falls in. Meaningful if there was a single run.
  Index locate(const T* point) const;

 private:
  struct Range {
    Index begin;
    Index end;
  };
  struct Entry {
    T key;
    Row row;
  };

  // Where a range splits; its beginning if it is a leaf.
  Index middle(Range range) const;
  void split(Matrix<const T> points, Entry* entries, Range range);
  void split_to_leaves(Matrix<const T> points, Entry* entries, Range range);

  Index size_ = 0;
  Index leaf_size_ = 1;
  std::vector<Split> splits_;  // by position ÷ leaf size, which is unique to a split
};

// Element `step` of start, start + 1, start - 1, start + 2, ..., modulo `count`.
inline Index alternating_index(Index start, Index step, Index count) {
  const Index at = step % 2 == 1 ? start + (step + 1) / 2 : start - step / 2;
  return at < 0 ? at + count : at >= count ? at - count : at;
}

}  // namespace nearwise
