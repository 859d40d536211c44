// LMNN's impostor search: the points of other classes inside each anchor's radius.
#pragma once

#include <optional>

#include "nearwise/kernels/pair_graph.hpp"
#include "nearwise/sweep/pairing.hpp"

namespace nearwise {

// The pairs of different classes whose squared distance is below the anchor's entry in `radii_sq`,
// keeping each anchor's `max_impostors` nearest. `radii_sq` has an entry for every point. Returns
// nullopt if there are more than `max_pairs` pairs, having held only a few thousand beyond that for
// each worker.
template <class T>
std::optional<PairGraph> find_impostors(const Pairing<T>& pairing, const T* radii_sq,
                                        Index max_impostors, Index max_pairs, const Team& team);

}  // namespace nearwise
