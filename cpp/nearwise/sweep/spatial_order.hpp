// Orders points as the leaves of a k-d tree, so that the items of a panel lie close together.
#pragma once

#include <vector>

#include "nearwise/support/team.hpp"

namespace nearwise {

template <class T>
class SpatialOrder {
 public:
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
  struct Split {
    Index axis;
    T value;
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

}  // namespace nearwise
