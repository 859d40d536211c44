// From one anchor's distances to its loss and the loss's derivatives.
#pragma once

#include "nearwise/simd/vector.hpp"

namespace nearwise::simd {
namespace {

// Partial sums are added to a float64 total after this many values, to bound their error.
constexpr Index kSumLength = 1024;

template <class T>
double total(const T* values, Index count) {
  double result = 0;
  for (Index first = 0; first < count; first += kSumLength) {
    Vector<T> part{};
    for (Index at = first; at < smaller(count, first + kSumLength); at += kLanes<T>) {
      part += load(values + at);
    }
    result += sum<T>(part);
  }
  return result;
}

template <class T>
T dot(const T* first, const T* second, Index count) {
  Vector<T> part{};
  Index at = 0;
  for (; at + kLanes<T> <= count; at += kLanes<T>) part += load(first + at) * load(second + at);
  T result = sum<T>(part);
  for (; at < count; ++at) result += first[at] * second[at];
  return result;
}

// Several rows at once, so that no sum waits for its own last step.
template <class T, int Rows = 8>
void row_dots(const T* rows, Index n_rows, const T* vector, Index dim, T* dots, Index step) {
  for (; n_rows >= Rows; n_rows -= Rows, rows += Rows * dim) {
    Vector<T> parts[Rows] = {};
    Index at = 0;
    for (; at + kLanes<T> <= dim; at += kLanes<T>) {
      NEARWISE_UNROLLED for (int row = 0; row < Rows; ++row) {
        parts[row] += load(rows + row * dim + at) * load(vector + at);
      }
    }
    NEARWISE_UNROLLED for (int row = 0; row < Rows; ++row, dots += step) {
      *dots = sum<T>(parts[row]);
      for (Index last = at; last < dim; ++last) *dots += rows[row * dim + last] * vector[last];
    }
  }
  if constexpr (Rows > 1) row_dots<T, 1>(rows, n_rows, vector, dim, dots, step);
}

template <class T>
Index expand_squares(T* values, T anchor_norm, const T* norms, Index count, Row* inexact) {
  Row* next = inexact;
  for (Index at = 0; at < count; at += kLanes<T>) {
    const Vector<T> both = anchor_norm + load(norms + at);
    const Vector<T> distance = both - T{2} * load(values + at);
    store(values + at, distance);
    for (auto bits = below<T>(distance, both * T{0.125}); bits != 0; bits &= bits - 1) {
      *next++ = static_cast<Row>(at + lowest(bits));
    }
  }
  return next - inexact;
}

template <class T>
Minima<T> minima(const T* values, const Label<T>* labels, Index count, Label<T> own) {
  Vector<T> any = splat(kInf<T>);
  Vector<T> own_class = any;
  for (Index at = 0; at < count; at += kLanes<T>) {
    const Vector<T> value = load(values + at);
    any = smaller(any, value);
    own_class = smaller(own_class, load(labels + at) == own ? value : splat(kInf<T>));
  }
  return {minimum<T>(any), minimum<T>(own_class)};
}

template <class T>
Index exponentiate(T* values, const Label<T>* labels, Index count, Label<T> own, T nearest,
                   T radius_sq, double* sums) {
  Integers<T> in_radius{};
  sums[0] = sums[1] = 0;
  for (Index first = 0; first < count; first += kSumLength) {
    const Index last = smaller(count, first + kSumLength);
    Vector<T> other_classes{};
    Vector<T> own_class{};
#pragma GCC unroll 2
    for (Index at = first; at < last; at += kLanes<T>) {
      const Vector<T> distance = load(values + at);
      const Integers<T> is_inside = distance <= radius_sq;
      const Vector<T> value = is_inside ? exponential<T>(nearest - distance) : Vector<T>{};
      const Vector<T> own_value = load(labels + at) == own ? value : Vector<T>{};
      store(values + at, value);
      own_class += own_value;
      other_classes += value - own_value;
      in_radius -= is_inside;
    }
    sums[0] += sum<T>(other_classes);
    sums[1] += sum<T>(own_class);
  }
  return sum<Label<T>>(in_radius);
}

template <class T>
void scale_by_class(T* values, const Label<T>* labels, Index count, Label<T> own, T other_factor,
                    T own_factor) {
  for (Index at = 0; at < count; at += kLanes<T>) {
    const Vector<T> factor = load(labels + at) == own ? splat(own_factor) : splat(other_factor);
    store(values + at, load(values + at) * factor);
  }
}

// Where a value is 0 the target may be padding, which need not be a number.
template <class T>
Vector<T> times_offset(const T* values, const T* targets, T centre) {
  const Vector<T> value = load(values);
  return value != 0 ? value * (load(targets) - centre) : Vector<T>{};
}

template <class T>
double moment(const T* values, const T* targets, Index count, T centre) {
  double result = 0;
  for (Index first = 0; first < count; first += kSumLength) {
    Vector<T> part{};
    for (Index at = first; at < smaller(count, first + kSumLength); at += kLanes<T>) {
      part += times_offset(values + at, targets + at, centre);
    }
    result += sum<T>(part);
  }
  return result;
}

template <class T>
void scale_by_offset(T* values, const T* targets, Index count, T centre, T factor) {
  for (Index at = 0; at < count; at += kLanes<T>) {
    store(values + at, times_offset(values + at, targets + at, centre) * factor);
  }
}

template <class T>
void plain_distances(T* values, T anchor_norm, const T* norms, const Label<T>* groups, Index count,
                     Label<T> own, T smoothing, T* copy) {
  for (Index at = 0; at < count; at += kLanes<T>) {
    const Vector<T> square = anchor_norm + load(norms + at) - T{2} * load(values + at);
    const Vector<T> root = square_root<T>(larger(square, Vector<T>{}) + smoothing);
    const Vector<T> distance = load(groups + at) == own ? splat(kInf<T>) : root;
    store(values + at, distance);
    store(copy + at, distance);
  }
}

template <class T>
T divide(T* values, const T* divisors, Index count, T* totals) {
  Vector<T> all{};
  for (Index at = 0; at < count; at += kLanes<T>) {
    const Vector<T> quotient = load(values + at) / load(divisors + at);
    store(values + at, quotient);
    store(totals + at, load(totals + at) + quotient);
    all += quotient;
  }
  return sum<T>(all);
}

template <class T>
T affinities(T* values, T anchor_norm, const T* norms, T anchor_scale, const T* scales, Index count,
             T* totals) {
  // Smaller affinities change no sum, and their products could be subnormal, which is slow.
  constexpr T kCutoff = 40;
  Vector<T> all{};
  for (Index at = 0; at < count; at += kLanes<T>) {
    const Vector<T> square = anchor_norm + load(norms + at) - T{2} * load(values + at);
    const Vector<T> exponent = larger(square, Vector<T>{}) * anchor_scale * load(scales + at);
    const Vector<T> affinity = exponent < kCutoff ? exponential<T>(-exponent) : Vector<T>{};
    store(values + at, affinity);
    store(totals + at, load(totals + at) + affinity);
    all += affinity;
  }
  return sum<T>(all);
}

template <class T>
double hinge(T* values, const Label<T>* labels, Index count, Label<T> own, const T* margins,
             Index n_margins, T weight, T* slopes, Index* in_radius) {
  for (Index at = 0; at < count; at += kLanes<T>) {
    store(values + at, load(labels + at) == own ? splat(kInf<T>) : load(values + at));
  }

  double loss = 0;
  *in_radius = 0;
  for (Index target = 0; target < n_margins; ++target) {
    const T margin = margins[target];
    Integers<T> violations{};
    for (Index first = 0; first < count; first += kSumLength) {
      const Index last = smaller(count, first + kSumLength);
      Vector<T> slack{};
      for (Index at = first; at < last; at += kLanes<T>) {
        const Vector<T> distance = load(values + at);
        slack += larger(margin - distance, Vector<T>{});
        violations -= distance < margin;
      }
      loss += sum<T>(slack);
    }
    const Index violated = sum<Label<T>>(violations);
    slopes[target] = weight * static_cast<T>(violated);
    *in_radius = larger(*in_radius, violated);
  }

  for (Index at = 0; at < count; at += kLanes<T>) {
    const Vector<T> distance = load(values + at);
    Vector<T> slope{};
    for (Index target = 0; target < n_margins; ++target) {
      slope -= distance < margins[target] ? splat(weight) : Vector<T>{};
    }
    store(values + at, slope);
  }
  return weight * loss;
}

}  // namespace
}  // namespace nearwise::simd
