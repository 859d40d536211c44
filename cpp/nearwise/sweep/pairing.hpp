#pragma once

#include "nearwise/support/team.hpp"

namespace nearwise {

// The pairs of a sweep: every anchor with every item but itself. Results are sums over the anchors,
// so sweeps of disjoint sets of anchors add up.
template <class T>
struct Pairing {
  Matrix<const T> points;
  const Row* labels;  // of every row of points; not negative
  Selection anchors;  // no row twice
  Selection items;    // no row twice

  bool is_all_against_all() const {
    return anchors.list == nullptr && items.list == nullptr && anchors.size == items.size;
  }
};

}  // namespace nearwise
