#include "nearwise/kernels/network.hpp"

#include "nearwise/kernels/batch_softmax.hpp"
#include "nearwise/simd/multiply.hpp"

namespace nearwise {
namespace {

template <class T>
struct Owned : Matrix<T> {
  Owned(Index n_rows, Index n_cols) : storage(n_rows * n_cols) {
    static_cast<Matrix<T>&>(*this) = {storage.data(), n_rows, n_cols};
  }
  Strided<T> out() { return strided<T>(*this); }
  Strided<const T> in() const { return constant(strided<T>(*this)); }

  Buffer<T> storage;
};

template <class T>
std::vector<T> gathered(const T* values, Selection rows) {
  std::vector<T> some(values == nullptr ? 0 : rows.size);
  for (std::size_t at = 0; at < some.size(); ++at) some[at] = values[rows[static_cast<Index>(at)]];
  return some;
}

// W and L stand side by side, gated, so that one product serves both, forwards and backwards.
template <class T>
class NetworkPass {
 public:
  NetworkPass(const Architecture& shape, const T* parameters, const Pass<T>& pass)
      : shape_(shape),
        parameters_(parameters),
        pass_(pass),
        hidden_(shape.n_hidden),
        dim_(shape.n_outputs),
        inputs_(pass.rows.size, shape.n_features),
        gated_(shape.n_features, hidden_ + dim_),
        layer_(pass.rows.size, hidden_ + dim_),
        points_(pass.rows.size, dim_) {}

  Matrix<const T> forward(const Examples<T>& examples) {
    for (Index at = 0; at < inputs_.rows; ++at) {
      const T* row = examples.features[pass_.rows[at]];
      std::transform(row, row + inputs_.cols, examples.centre, inputs_[at], std::minus<>());
    }
    for (Index feature = 0; feature < gated_.rows; ++feature) {
      scale(parameters_ + feature * hidden_, gate(feature), hidden_, gated_[feature]);
      scale(parameters_ + linear_row(feature), gate(feature), dim_, gated_[feature] + hidden_);
    }
    multiply(inputs_.in(), gated_.in(), layer_.out());
    const T* bias = parameters_ + shape_.bias_at();
    for (Index at = 0; at < layer_.rows; ++at) {
      T* units = layer_[at];
      std::transform(units, units + hidden_, bias, units,
                     [](T sum, T offset) { return std::max(sum + offset, T{0}); });
      drop(at, units);
      std::copy_n(units + hidden_, dim_, points_[at]);
    }
    multiply(activations(), output_weights(), points_.out(), Update::kAdd);
    return points_;
  }

  // From the gradient in the points. It uses up what `forward` left.
  void backward(const Owned<T>& slopes, T* gradient) {
    multiply(transposed(activations()), slopes.in(),
             strided(Matrix<T>{gradient + shape_.output_at(), hidden_, dim_}));
    Owned<T> unit_slopes(layer_.rows, hidden_);
    multiply(slopes.in(), transposed(output_weights()), unit_slopes.out());
    T* bias = gradient + shape_.bias_at();
    std::fill_n(bias, hidden_, T{0});
    for (Index at = 0; at < layer_.rows; ++at) {
      T* units = layer_[at];
      std::transform(units, units + hidden_, unit_slopes[at], units,
                     [](T value, T slope) { return value != 0 ? slope : 0; });
      drop(at, units);
      std::transform(bias, bias + hidden_, units, bias, std::plus<>());
      std::copy_n(slopes[at], dim_, units + hidden_);
    }
    multiply(transposed(inputs_.in()), layer_.in(), gated_.out());

    T* gates = gradient + shape_.gates_at();
    std::fill_n(gates, shape_.n_columns, T{0});
    for (Index feature = 0; feature < gated_.rows; ++feature) {
      const T* sums = gated_[feature];
      gates[shape_.columns[feature]] +=
          kernels_.dot(sums, parameters_ + feature * hidden_, hidden_) +
          kernels_.dot(sums + hidden_, parameters_ + linear_row(feature), dim_);
      scale(sums, gate(feature), hidden_, gradient + feature * hidden_);
      scale(sums + hidden_, gate(feature), dim_, gradient + linear_row(feature));
    }
  }

 private:
  static void scale(const T* from, T factor, Index count, T* to) {
    std::transform(from, from + count, to, [factor](T value) { return factor * value; });
  }
  void drop(Index at, T* units) const {
    if (pass_.dropout == nullptr) return;
    std::transform(units, units + hidden_, pass_.dropout + at * hidden_, units,
                   std::multiplies<>());
  }
  T gate(Index feature) const { return parameters_[shape_.gates_at() + shape_.columns[feature]]; }
  Index linear_row(Index feature) const { return shape_.linear_at() + feature * dim_; }
  Strided<const T> activations() const { return column_range(layer_.in(), 0, hidden_); }
  Strided<const T> output_weights() const {
    return strided(Matrix<const T>{parameters_ + shape_.output_at(), hidden_, dim_});
  }

  const simd::Kernels<T>& kernels_ = simd::kernels<T>();
  const Architecture& shape_;
  const T* parameters_;
  const Pass<T>& pass_;
  Index hidden_;
  Index dim_;
  Owned<T> inputs_;
  Owned<T> gated_;  // then the gradient in it
  Owned<T> layer_;  // the hidden units and the linear outputs, and then the gradient in those
  Owned<T> points_;
};

}  // namespace

template <class T>
double network_loss(const Architecture& shape, const T* parameters, const Examples<T>& examples,
                    const Pass<T>& pass, T* gradient) {
  NetworkPass<T> network(shape, parameters, pass);
  const std::vector<Row> groups = gathered(examples.groups, pass.rows);
  const std::vector<Row> labels = gathered(examples.labels, pass.rows);
  const std::vector<T> targets = gathered(examples.targets, pass.rows);
  const Batch<T> batch{network.forward(examples),
                       groups.data(),
                       labels.empty() ? nullptr : labels.data(),
                       targets.empty() ? nullptr : targets.data(),
                       pass.n_anchors,
                       pass.first_candidate};
  Owned<T> slopes(gradient == nullptr ? 0 : pass.rows.size, shape.n_outputs);
  const double loss = batch_softmax<T>(batch, pass.log_epsilon, slopes);
  if (gradient != nullptr) network.backward(slopes, gradient);
  return loss;
}

template double network_loss(const Architecture&, const float*, const Examples<float>&,
                             const Pass<float>&, float*);
template double network_loss(const Architecture&, const double*, const Examples<double>&,
                             const Pass<double>&, double*);

}  // namespace nearwise
