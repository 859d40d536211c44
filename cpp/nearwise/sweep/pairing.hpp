#pragma once

#include "nearwise/support/team.hpp"

namespace nearwise {

// What is swept against what. An anchor never meets itself. Results are sums over the anchors,
// so sweeps of two halves of them add up to the whole.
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
