// The loss and gradient of a batch under a small network, which maps a row x to
// u L + relu(u W + b) V, where u is x less a centre, times the gate of each feature's column.
#pragma once

#include "nearwise/support/arrays.hpp"

namespace nearwise {

// The parameters are one vector: W, L, b, V and then the gates, with each matrix by rows.
struct Architecture {
  Index n_features;
  Index n_hidden;
  Index n_outputs;
  Index n_columns;
  const Row* columns;  // of each feature

  Index linear_at() const { return n_features * n_hidden; }
  Index bias_at() const { return n_features * (n_hidden + n_outputs); }
  Index output_at() const { return bias_at() + n_hidden; }
  Index gates_at() const { return output_at() + n_hidden * n_outputs; }
  Index size() const { return gates_at() + n_columns; }
};

// All the training rows. `groups`, `labels` and `targets` are as in a `Batch`.
template <class T>
struct Examples {
  Matrix<const T> features;
  const T* centre;
  const Row* groups;
  const Row* labels;
  const T* targets;
};

// One use of the network: the rows of a `Batch`, and how they are scored.
template <class T>
struct Pass {
  Selection rows;
  Index n_anchors;
  Index first_candidate;
  const T* dropout;  // a factor for each row and hidden unit, or null
  double log_epsilon;
};

// Returns the loss of `batch_softmax`, and writes its gradient in the parameters unless `gradient`
// is null. It runs on one thread.
template <class T>
double network_loss(const Architecture& shape, const T* parameters, const Examples<T>& examples,
                    const Pass<T>& pass, T* gradient);

}  // namespace nearwise
