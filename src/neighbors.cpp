// Nearest-neighbour searches, and the energy rule.
#include "nearwise/kernels/neighbors.hpp"

#include <numeric>

#include "arguments.hpp"
#include "nearwise/kernels/energy.hpp"
#include "saved_codes.hpp"

namespace nearwise::bindings {
namespace {

using Mask = std::optional<Array<bool>>;

using SavedCodes = std::optional<py::dict>;

// The arrays are held because the searcher reads them.
template <class T>
struct HeldSearcher {
  py::array points;
  py::object chunks;
  StoredRows<T> view;
  Searcher<T> searcher;
};

template <class T>
HeldSearcher<T> hold(const py::array& points, StoredRows<T> view, Index expected_queries,
                     int threads, const SavedCodes& codes) {
  if (codes && simd::instruction_set().codes != nullptr) {
    py::object chunks;
    CodeBook book = read_book(*codes, chunks);
    return {points, chunks, view, Searcher<T>(view, std::move(book), read_duplicates(*codes))};
  }
  return {points, py::none(), view, without_gil(threads, [&](const Team& team) {
            return Searcher<T>(view, {nullptr, view.rows}, expected_queries, team);
          })};
}

template <class T>
HeldSearcher<T> make_searcher(const Array<T>& given, Index expected_queries, int threads,
                              const SavedCodes& codes) {
  const Array<T> points = aligned(given);
  return hold<T>(points, matrix(points, "points"), expected_queries, threads, codes);
}

// pybind11 has no type for float16, so the rows are viewed as their bits.
HeldSearcher<float> make_half_searcher(py::array given, Index expected_queries, int threads,
                                       const SavedCodes& codes) {
  if (!given.dtype().equal(py::dtype("float16")) || (given.flags() & py::array::c_style) == 0)
    throw py::type_error("points must be a C-ordered array of float16, float32 or float64");
  const auto points = aligned(Array<std::uint16_t>(given.view("uint16")));
  const auto bits = matrix(points, "points");
  const auto is_finite = [](std::uint16_t value) { return (value & 0x7c00) != 0x7c00; };
  require(codes || std::all_of(bits.data, bits[bits.rows], is_finite), "points", "must be finite");
  const Matrix<const Half> halves{reinterpret_cast<const Half*>(bits.data), bits.rows, bits.cols};
  return hold(points, StoredRows<float>(halves), expected_queries, threads, codes);
}

// None stands for the items themselves.
template <class T>
StoredRows<T> asked(const HeldSearcher<T>& held, const std::optional<Array<T>>& queries) {
  return queries ? matrix(*queries, "queries", kAny, held.view.cols) : held.view;
}

const double* checked_radii(const Array<double>& radii, Index n_queries) {
  const double* radii_sq = values(radii, "radii_sq", n_queries);
  require(std::all_of(radii_sq, radii_sq + n_queries, [](double each) { return each >= 0; }),
          "radii_sq", "must not be negative");
  return radii_sq;
}

template <class T>
void run(const HeldSearcher<T>& held, SearchRequest<T> request, const Mask& mask, int threads,
         py::handle progress) {
  if (mask)
    request.mask = reinterpret_cast<const std::uint8_t*>(values(*mask, "mask", held.view.rows));
  without_gil(
      threads,
      [&](const Team& team) {
        held.searcher.search(request, {nullptr, request.queries.rows}, team);
      },
      progress);
}

template <class T>
py::tuple search(const HeldSearcher<T>& held, const std::optional<Array<T>>& queries, Index k,
                 int threads, const Mask& mask, const std::optional<Array<double>>& radii,
                 const py::object& progress) {
  const StoredRows<T> q = asked(held, queries);
  require(k >= 1 && k <= held.view.rows, "k", "is out of range");
  Array<double> distances({q.rows, k});
  Array<std::int64_t> rows({q.rows, k});
  const Neighbors nearest{output(distances, "distances"), output(rows, "rows")};
  run(held, {q, !queries, nearest, {}, radii ? checked_radii(*radii, q.rows) : nullptr}, mask,
      threads, progress);
  return py::make_tuple(distances, rows);
}

template <class T>
py::tuple search_within(const HeldSearcher<T>& held, const std::optional<Array<T>>& queries,
                        const Array<double>& radii, int threads, const Mask& mask,
                        std::optional<Row> limit, const py::object& progress) {
  const StoredRows<T> q = asked(held, queries);
  const double* radii_sq = checked_radii(radii, q.rows);
  require(limit.value_or(1) >= 1, "limit", "must be positive");
  std::vector<std::vector<Neighbor>> lists(q.rows);
  run(held, {q, !queries, {}, {lists.data(), limit.value_or(Neighborhoods().limit)}, radii_sq},
      mask, threads, progress);

  Array<std::int64_t> counts(q.rows);
  std::transform(lists.begin(), lists.end(), counts.mutable_data(),
                 [](const auto& list) { return static_cast<std::int64_t>(list.size()); });
  const Index total = std::reduce(counts.data(), counts.data() + q.rows);
  Array<double> distances(total);
  Array<std::int64_t> rows(total);
  double* next_distance = distances.mutable_data();
  std::int64_t* next_row = rows.mutable_data();
  for (const auto& list : lists) {
    for (const Neighbor& neighbor : list) {
      *next_distance++ = neighbor.distance;
      *next_row++ = neighbor.row;
    }
  }
  return py::make_tuple(counts, distances, rows);
}

// The bounds, and the axes that the codes are on, or None.
template <class T>
py::tuple lower_bounds(const Array<T>& points, const Array<T>& queries, const Array<double>& radii,
                       Index expected_queries, int threads) {
  const auto x = matrix(points, "points");
  const auto q = matrix(queries, "queries", kAny, x.cols);
  const double* radii_sq = checked_radii(radii, q.rows);
  require(simd::instruction_set().codes != nullptr, "The instruction set", "has no int8 products");
  require(x.rows > 0 && x.cols <= kMaxCodedAxes, "points", "is empty or too wide");
  Array<double> bounds({q.rows, x.rows});
  const auto view = output(bounds, "bounds");
  const std::vector<float> axes = without_gil(threads, [&](const Team& team) {
    const Frame<T> frame(x, {nullptr, x.rows}, expected_queries, Axes::kAll, team);
    const Codes<T> codes(x, {nullptr, x.rows}, frame, team);
    bound_distances(codes, q, radii_sq, view);
    return codes.book().axes;
  });
  if (axes.empty()) return py::make_tuple(bounds, py::none());
  const Index n_axes = static_cast<Index>(axes.size()) / x.cols;
  return py::make_tuple(bounds, Array<float>({n_axes, x.cols}, axes.data()));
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
      .def("search", search<T>, exact("queries"), py::arg("k"), py::arg("threads"),
           exact("mask") = py::none(), exact("radii_sq") = py::none(),
           py::arg("progress") = py::none())
      .def("search_within", search_within<T>, exact("queries"), exact("radii_sq"),
           py::arg("threads"), exact("mask") = py::none(), py::arg("limit") = py::none(),
           py::arg("progress") = py::none())
      .def("codes", [](const py::object& self) -> SavedCodes {
        const Searcher<T>& searcher = self.cast<const HeldSearcher<T>&>().searcher;
        if (!searcher.codes()) return std::nullopt;
        return as_arrays(searcher.codes()->book(), searcher.duplicates(), self);
      });
  module.def("bound_distances", lower_bounds<T>, exact("points"), exact("queries"),
             exact("radii_sq"), py::arg("expected_queries"), py::arg("threads"));
  module.def("searcher", make_searcher<T>, exact("points"), py::arg("expected_queries"),
             py::arg("threads"), py::arg("codes") = py::none());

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
  module.def("searcher", make_half_searcher, exact("points"), py::arg("expected_queries"),
             py::arg("threads"), py::arg("codes") = py::none());
}

}  // namespace nearwise::bindings
