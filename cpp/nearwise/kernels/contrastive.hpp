// The InfoNCE loss (van den Oord et al., 2018), where an anchor may have many relevant candidates.
#pragma once

#include "nearwise/sweep/dense_sweep.hpp"

namespace nearwise {

// Each anchor's relevant candidates, as compressed sparse rows. None is listed twice for an anchor.
struct Relevance {
  const std::int64_t* starts;
  const Row* candidates;
  const double* weights;  // 0 for a candidate that is only kept from being a negative
};

// With s the dot products, returns Σ weight × -log(exp(s) / (exp(s) + Σ exp(s′))) over the relevant
// pairs, where s′ runs over the candidates that are not relevant to the anchor. Adds to both
// gradients.
template <class T>
double contrastive_softmax(const Side<T>& anchors, const Side<T>& candidates, Relevance relevance,
                           const Team& team);

}  // namespace nearwise
