// The search for points of other classes inside each anchor's radius.
#pragma once

#include <optional>

#include "nearwise/kernels/pair_graph.hpp"
#include "nearwise/sweep/pairing.hpp"

namespace nearwise {

// The pairs of different classes whose squared distance is below the anchor's radius, keeping
// each anchor's `most` nearest. `radii` has one for every point. Gives up, early, if there are
// more than `limit` pairs.
template <class T>
std::optional<PairGraph> find_impostors(const Pairing<T>& pairing, const T* radii, Index most,
                                        Index limit, const Team& team);

}  // namespace nearwise
