// The training of networks. Each array of state has a row for each network, and the threads share
// out the networks.
#include "nearwise/kernels/network.hpp"

#include "arguments.hpp"
#include "nearwise/kernels/adam.hpp"
#include "nearwise/kernels/batch_softmax.hpp"

namespace nearwise::bindings {
namespace {

template <class T>
using Optional = std::optional<Array<T>>;

template <class T>
const T* values_or_null(const Optional<T>& array, const char* name, Index size) {
  return array ? values(*array, name, size) : nullptr;
}

void check_batch(Index n_rows, bool has_labels, bool has_targets, Index n_anchors,
                 Index first_candidate, double log_epsilon) {
  require(has_labels != has_targets, "labels", "or targets must be given, and not both");
  require(0 <= n_anchors && n_anchors <= n_rows, "n_anchors", "is out of range");
  require(0 <= first_candidate && first_candidate < n_rows, "first_candidate", "is out of range");
  require(log_epsilon >= 1e-15 && log_epsilon <= 1, "log_epsilon", "must be between 1e-15 and 1");
}

template <class T>
double softmax_in_batch(const Array<T>& points, const Array<Row>& groups, const RowList& labels,
                        const Optional<T>& targets, Index n_anchors, Index first_candidate,
                        double log_epsilon, Optional<T> gradient) {
  const auto z = matrix(points, "points");
  check_batch(z.rows, labels.has_value(), targets.has_value(), n_anchors, first_candidate,
              log_epsilon);
  const Batch<T> batch{z,
                       values(groups, "groups", z.rows),
                       values_or_null(labels, "labels", z.rows),
                       values_or_null(targets, "targets", z.rows),
                       n_anchors,
                       first_candidate};
  const Matrix<T> g = gradient ? output(*gradient, "gradient", z.rows, z.cols) : Matrix<T>{};
  const ReleasedGil released;
  return batch_softmax(batch, log_epsilon, g);
}

template <class T>
Array<double> losses_of_networks(const Array<T>& parameters, const Array<Row>& columns,
                                 Index n_hidden, Index n_outputs, const Array<T>& features,
                                 const Array<T>& centre, const Array<Row>& groups,
                                 const RowList& labels, const Optional<T>& targets,
                                 const Array<Row>& batches, Index n_anchors, Index first_candidate,
                                 const Optional<T>& dropout, double log_epsilon,
                                 Optional<T> gradient, int threads) {
  const auto theta = matrix(parameters, "parameters");
  const auto x = matrix(features, "features");
  const Index widest = theta.cols / x.cols;
  require(0 < n_hidden && n_hidden <= widest, "n_hidden", "is out of range");
  require(0 < n_outputs && n_outputs <= widest, "n_outputs", "is out of range");
  Architecture shape{x.cols, n_hidden, n_outputs, 0, nullptr};
  shape.n_columns = theta.cols - shape.gates_at();
  shape.columns = numbers_below(shape.n_columns, columns, "columns", x.cols);
  const Examples<T> examples{x, values(centre, "centre", x.cols), values(groups, "groups", x.rows),
                             values_or_null(labels, "labels", x.rows),
                             values_or_null(targets, "targets", x.rows)};
  const auto rows = matrix(batches, "batches", theta.rows);
  require(std::all_of(rows[0], rows[rows.rows], [&](Row at) { return 0 <= at && at < x.rows; }),
          "batches", "is out of range");
  check_batch(rows.cols, labels.has_value(), targets.has_value(), n_anchors, first_candidate,
              log_epsilon);
  const T* factors = dropout ? matrix(*dropout, "dropout", rows.cols, n_hidden).data : nullptr;
  const Matrix<T> g =
      gradient ? output(*gradient, "gradient", theta.rows, theta.cols) : Matrix<T>{};

  Array<double> losses(theta.rows);
  double* result = losses.mutable_data();
  without_gil(threads, [&](const Team& team) {
    team.parallel_for(theta.rows, [&](Index at, int) {
      const Pass<T> pass{{rows[at], rows.cols}, n_anchors, first_candidate, factors, log_epsilon};
      result[at] = network_loss(shape, theta[at], examples, pass, g[at]);
    });
  });
  return losses;
}

template <class T>
void step_networks(Array<T> parameters, Array<T> momentum, Array<double> second_moments,
                   Array<T> average, const Array<T>& gradient, const Array<std::int64_t>& ends,
                   const Array<double>& rates, int threads) {
  const auto theta = output(parameters, "parameters");
  const auto first = output(momentum, "momentum", theta.rows, theta.cols);
  const auto second = output(second_moments, "second_moments", theta.rows);
  const auto mean = output(average, "average", theta.rows, theta.cols);
  const auto g = matrix(gradient, "gradient", theta.rows, theta.cols);
  const auto table = matrix(rates, "rates", second.cols, 5);
  const std::int64_t* end = values(ends, "ends", second.cols);
  require(
      end[0] > 0 && end[second.cols - 1] == theta.cols &&
          std::adjacent_find(end, end + second.cols, std::greater_equal<>()) == end + second.cols,
      "ends", "must ascend to the number of parameters");
  without_gil(threads, [&](const Team& team) {
    team.parallel_for(theta.rows, [&](Index at, int) {
      for (Index tensor = 0, begin = 0; tensor < second.cols; begin = end[tensor++]) {
        const double* own = table[tensor];
        adam_step(g[at] + begin, end[tensor] - begin, {own[0], own[1], own[2], own[3], own[4]},
                  theta[at] + begin, first[at] + begin, second[at] + tensor, mean[at] + begin);
      }
    });
  });
}

template <class T>
void bind_steps(py::module_& module) {
  module.def("batch_softmax", softmax_in_batch<T>, exact("points"), exact("groups"),
             exact("labels"), exact("targets"), py::arg("n_anchors"), py::arg("first_candidate"),
             py::arg("log_epsilon"), exact("gradient"));
  module.def("network_losses", losses_of_networks<T>, exact("parameters"), exact("columns"),
             py::arg("n_hidden"), py::arg("n_outputs"), exact("features"), exact("centre"),
             exact("groups"), exact("labels"), exact("targets"), exact("batches"),
             py::arg("n_anchors"), py::arg("first_candidate"), exact("dropout"),
             py::arg("log_epsilon"), exact("gradient"), py::arg("threads"));
  module.def("adam_step", step_networks<T>, exact("parameters"), exact("momentum"),
             exact("second_moments"), exact("average"), exact("gradient"), exact("ends"),
             exact("rates"), py::arg("threads"));
}

}  // namespace

void bind_network(py::module_& module) {
  bind_steps<float>(module);
  bind_steps<double>(module);
}

}  // namespace nearwise::bindings
