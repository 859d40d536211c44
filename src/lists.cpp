// Sampled lists of neighbours, and the losses of NCA and MLKR over them.
#include "arguments.hpp"
#include "nearwise/kernels/listed_softmax.hpp"

namespace nearwise::bindings {
namespace {

template <class T>
py::tuple sample(const Array<T>& points, const Array<Row>& labels, const RowList& anchors,
                 Index n_other, Index n_own, const Array<T>& noise, double rate, int threads) {
  const auto pairs = pairing(points, labels, anchors, std::nullopt);
  require(n_other >= 0 && n_other <= 4096, "n_other", "must be between 0 and 4096");
  require(n_own >= 1 && n_own <= 4096, "n_own", "must be between 1 and 4096");
  require(rate > 0, "rate", "must be positive");
  const SamplingPlan<T> plan{
      {n_other, n_own}, values(noise, "noise", 2 * pairs.points.rows), static_cast<T>(rate)};
  Array<Row> items({pairs.anchors.size, n_other + n_own});
  Array<T> offsets({pairs.anchors.size, n_other + n_own});
  const NeighborLists<T> lists{output(items, "items"), output(offsets, "offsets")};
  without_gil(threads, [&](const Team& team) {
    sample_neighbors(pairs.points, pairs.labels, pairs.anchors, plan, lists, team);
  });
  return py::make_tuple(items, offsets);
}

template <class T>
ListedPairs<T> listed_pairs(const Array<T>& points, const Array<Row>& anchors,
                            const Array<Row>& items, const Array<T>& offsets, double resolution) {
  const auto z = matrix(points, "points");
  const Selection some{numbers_below(z.rows, anchors, "anchors"), anchors.size()};
  require(resolution == 0 || (resolution >= 1e-12 && resolution <= 1), "resolution",
          "must be 0, or between 1e-12 and 1");
  const auto rows = matrix(items, "items", some.size);
  require(are_below(z.rows, rows.data, rows.rows * rows.cols), "items", "is out of range");
  return {z,
          some,
          {rows, matrix(offsets, "offsets", rows.rows, rows.cols)},
          static_cast<T>(resolution)};
}

template <class T>
void bind(py::module_& module) {
  module.def("sample_neighbors", sample<T>, exact("points"), exact("labels"), exact("anchors"),
             py::arg("n_other"), py::arg("n_own"), exact("noise"), py::arg("rate"),
             py::arg("threads"));

  module.def(
      "softmax_lists",
      [](const Array<T>& points, const Array<Row>& labels, const Array<Row>& anchors,
         const Array<Row>& items, const Array<T>& offsets, double resolution, double log_epsilon,
         double cutoff, Array<T> gradient, int threads) {
        const auto pairs = listed_pairs(points, anchors, items, offsets, resolution);
        const Index n_rows = pairs.points.rows;
        const Row* classes = numbers_below(n_rows, labels, "labels", n_rows);
        const auto g = output(gradient, "gradient", n_rows, pairs.points.cols);
        check_softmax(log_epsilon, cutoff);
        return without_gil(threads, [&](const Team& team) {
          return softmax_lists(pairs, classes, log_epsilon, cutoff, g, team);
        });
      },
      exact("points"), exact("labels"), exact("anchors"), exact("items"), exact("offsets"),
      py::arg("resolution"), py::arg("log_epsilon"), py::arg("cutoff"), exact("gradient"),
      py::arg("threads"));

  module.def(
      "regression_lists",
      [](const Array<T>& points, const Array<T>& targets, const Array<Row>& anchors,
         const Array<Row>& items, const Array<T>& offsets, double resolution, double cutoff,
         Array<T> gradient, int threads) {
        const auto pairs = listed_pairs(points, anchors, items, offsets, resolution);
        const T* y = values(targets, "targets", pairs.points.rows);
        const auto g = output(gradient, "gradient", pairs.points.rows, pairs.points.cols);
        check_softmax(0, cutoff);
        return without_gil(
            threads, [&](const Team& team) { return regression_lists(pairs, y, cutoff, g, team); });
      },
      exact("points"), exact("targets"), exact("anchors"), exact("items"), exact("offsets"),
      py::arg("resolution"), py::arg("cutoff"), exact("gradient"), py::arg("threads"));
}

}  // namespace

void bind_lists(py::module_& module) {
  bind<float>(module);
  bind<double>(module);
}

}  // namespace nearwise::bindings
