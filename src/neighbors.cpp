// Nearest-neighbour searches, and the energy rule.
#include "nearwise/kernels/neighbors.hpp"

#include "arguments.hpp"
#include "nearwise/kernels/energy.hpp"

namespace nearwise::bindings {
namespace {

// The array is held because the searcher reads it.
template <class T>
struct HeldSearcher {
  Array<T> points;
  Matrix<const T> view;
  Searcher<T> searcher;
};

template <class T>
HeldSearcher<T> make_searcher(const Array<T>& given, Index expected_queries, int threads) {
  const Array<T> points = aligned(given);
  const auto x = matrix(points, "points");
  return {points, x, without_gil(threads, [&](const Team& team) {
            return Searcher<T>(x, {nullptr, x.rows}, expected_queries, team);
          })};
}

template <class T>
py::tuple search(const HeldSearcher<T>& held, const std::optional<Array<T>>& queries, Index k,
                 int threads) {
  const auto q = queries ? matrix(*queries, "queries", kAny, held.view.cols) : held.view;
  require(k >= 1 && k <= held.view.rows, "k", "is out of range");
  Array<double> distances({q.rows, k});
  Array<std::int64_t> rows({q.rows, k});
  const Neighbors result{output(distances, "distances"), output(rows, "rows")};
  const bool are_items = !queries;
  without_gil(threads, [&](const Team& team) {
    held.searcher.search(q, {nullptr, q.rows}, are_items, result, team);
  });
  return py::make_tuple(distances, rows);
}

template <class T>
Array<double> lower_bounds(const Array<T>& points, const Array<T>& queries, int threads) {
  const auto x = matrix(points, "points");
  const auto q = matrix(queries, "queries", kAny, x.cols);
  require(simd::instruction_set().codes != nullptr, "The instruction set", "has no int8 products");
  require(x.rows > 0 && x.cols <= kMaxCodedAxes, "points", "is empty or too wide");
  Array<double> bounds({q.rows, x.rows});
  const auto view = output(bounds, "bounds");
  without_gil(threads, [&](const Team& team) { bound_distances(x, q, view, team); });
  return bounds;
}

template <class T>
EnergyRule<T> make_energy_rule(const Array<T>& points, const Array<Row>& labels,
                               const Array<T>& margins, int threads) {
  const auto z = matrix(points, "points");
  require(z.rows > 0, "points", "must have rows");
  const Row* codes = numbers_below(z.rows, labels, "labels", z.rows);
  const auto view = matrix(margins, "margins", z.rows);
  return without_gil(threads,
                     [&](const Team& team) { return EnergyRule<T>(z, codes, view, team); });
}

template <class T>
Array<double> energies(const EnergyRule<T>& rule, const Array<T>& queries, double push_weight,
                       int threads) {
  const auto q = matrix(queries, "queries", kAny, rule.dim());
  Array<double> result({q.rows, rule.n_classes()});
  const auto view = output(result, "energies");
  without_gil(threads, [&](const Team& team) { rule.energies(q, push_weight, view, team); });
  return result;
}

template <class T>
void bind_for(py::module_& module, const char* searcher_name, const char* rule_name) {
  py::class_<HeldSearcher<T>>(module, searcher_name)
      .def("search", search<T>, exact("queries"), py::arg("k"), py::arg("threads"))
      .def("is_coded", [](const HeldSearcher<T>& held) { return held.searcher.is_coded(); });
  module.def("bound_distances", lower_bounds<T>, exact("points"), exact("queries"),
             py::arg("threads"));
  module.def("searcher", make_searcher<T>, exact("points"), py::arg("expected_queries"),
             py::arg("threads"));

  py::class_<EnergyRule<T>>(module, rule_name)
      .def("energies", energies<T>, exact("queries"), py::arg("push_weight"), py::arg("threads"));
  module.def("energy_rule", make_energy_rule<T>, exact("points"), exact("labels"), exact("margins"),
             py::arg("threads"));

  module.def(
      "find_targets",
      [](const Array<T>& points, const Array<Row>& labels, const RowList& anchors, Index k,
         int threads) {
        const auto pairs = pairing(points, labels, anchors, std::nullopt);
        require(k >= 1 && k <= std::numeric_limits<Row>::max(), "k", "is out of range");
        Array<std::int64_t> targets({pairs.points.rows, k});
        const auto view = output(targets, "targets");
        without_gil(threads, [&](const Team& team) { find_targets(pairs, view, team); });
        return targets;
      },
      exact("points"), exact("labels"), exact("anchors"), py::arg("k"), py::arg("threads"));
}

}  // namespace

void bind_neighbors(py::module_& module) {
  bind_for<float>(module, "Searcher32", "EnergyRule32");
  bind_for<double>(module, "Searcher64", "EnergyRule64");
}

}  // namespace nearwise::bindings
