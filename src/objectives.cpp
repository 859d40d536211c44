// The losses of NCA, MLKR, LMNN and the adapter, over all pairs or over listed ones.
#include "arguments.hpp"
#include "nearwise/kernels/contrastive.hpp"
#include "nearwise/kernels/hinge.hpp"
#include "nearwise/kernels/impostors.hpp"
#include "nearwise/kernels/regression.hpp"
#include "nearwise/kernels/softmax.hpp"

namespace nearwise::bindings {
namespace {

PairGraph make_graph(Index n_rows, const Array<Row>& anchors, const Array<Row>& items) {
  require(n_rows >= 0 && n_rows <= PairGraph::kMaxPairs, "n_rows", "is out of range");
  const Row* from = numbers_below(n_rows, anchors, "anchors");
  const Row* to = numbers_below(n_rows, items, "items", anchors.size());
  require(std::is_sorted(from, from + anchors.size()), "anchors", "must not descend");
  std::vector<Pair> pairs(anchors.size());
  for (std::size_t at = 0; at < pairs.size(); ++at) pairs[at] = {from[at], to[at]};
  return {n_rows, pairs};
}

Array<std::int64_t> list_pairs(const PairGraph& graph) {
  Array<std::int64_t> result({graph.size(), Index{2}});
  std::int64_t* next = result.mutable_data();
  for (const Pair& pair : graph.pairs()) {
    *next++ = pair.anchor;
    *next++ = pair.item;
  }
  return result;
}

// Pickling lets Dask move lists of pairs between its workers.
py::tuple graph_state(const PairGraph& graph) {
  Array<Row> anchors(graph.size());
  Array<Row> items(graph.size());
  for (Index at = 0; at < graph.size(); ++at) {
    anchors.mutable_data()[at] = graph.pairs()[at].anchor;
    items.mutable_data()[at] = graph.pairs()[at].item;
  }
  return py::make_tuple(graph.n_rows(), anchors, items);
}

PairGraph graph_from_state(const py::tuple& state) {
  return make_graph(state[0].cast<Index>(), state[1].cast<Array<Row>>(),
                    state[2].cast<Array<Row>>());
}

PairGraph merge(const PairGraph& graph, const PairGraph& other, int threads) {
  require(other.n_rows() == graph.n_rows(), "other", "has the wrong number of rows");
  return without_gil(threads, [&](const Team& team) {
    std::vector<std::vector<Pair>> lists;
    for (const PairGraph* part : {&graph, &other}) lists.push_back(part->pairs());
    return PairGraph::canonical(graph.n_rows(), lists, team);
  });
}

// Runs push(hinge, gradient, team), and returns its value and the slopes.
template <class T, class Push>
py::tuple with_hinge(Matrix<const T> points, const Array<T>& margins, double weight,
                     Array<T>& gradient, int threads, Push push) {
  const auto margin_view = matrix(margins, "margins", points.rows);
  const auto g = output(gradient, "gradient", points.rows, points.cols);
  Array<T> slopes({margin_view.rows, margin_view.cols});
  const Hinge<T> hinge{margin_view, static_cast<T>(weight), output(slopes, "slopes")};
  const double value = without_gil(threads, [&](const Team& team) { return push(hinge, g, team); });
  return py::make_tuple(value, slopes);
}

template <class T>
Side<T> whole_side(Matrix<const T> points, Array<T>& gradient) {
  const auto g = output(gradient, "gradient");
  std::fill_n(g.data, g.rows * g.cols, T{0});
  return {points, {nullptr, points.rows}, g};
}

template <class T>
py::tuple contrast(const Array<T>& anchors, const Array<T>& candidates,
                   const Array<std::int64_t>& starts, const Array<Row>& relevant,
                   const Array<double>& weights, int threads) {
  const auto a = matrix(anchors, "anchors");
  const auto c = matrix(candidates, "candidates", kAny, a.cols);
  const Relevance relevance{values(starts, "starts", a.rows + 1),
                            numbers_below(c.rows, relevant, "relevant"),
                            values(weights, "weights", relevant.size())};
  const std::int64_t* bounds = relevance.starts;
  require(bounds[0] == 0 && bounds[a.rows] == relevant.size() &&
              std::is_sorted(bounds, bounds + a.rows + 1),
          "starts", "must ascend from 0 to the length of relevant");
  Array<T> anchor_gradient({a.rows, a.cols});
  Array<T> candidate_gradient({c.rows, c.cols});
  const Side<T> first = whole_side(a, anchor_gradient);
  const Side<T> second = whole_side(c, candidate_gradient);
  const double value = without_gil(threads, [&](const Team& team) {
    return contrastive_softmax(first, second, relevance, team);
  });
  return py::make_tuple(value, anchor_gradient, candidate_gradient);
}

template <class T>
void bind_sweeps(py::module_& module) {
  module.def(
      "softmax_sweep",
      [](const Array<T>& points, const Array<Row>& labels, const RowList& anchors,
         double log_epsilon, double cutoff, Array<T> gradient, int threads) {
        const auto pairs = pairing(points, labels, anchors, std::nullopt);
        const auto g = output(gradient, "gradient", pairs.points.rows, pairs.points.cols);
        check_softmax(log_epsilon, cutoff);
        return without_gil(threads, [&](const Team& team) {
          return softmax_sweep(pairs, log_epsilon, cutoff, g, team);
        });
      },
      exact("points"), exact("labels"), exact("anchors"), py::arg("log_epsilon"), py::arg("cutoff"),
      exact("gradient"), py::arg("threads"));

  module.def(
      "regression_sweep",
      [](const Array<T>& points, const Array<T>& targets, const RowList& anchors, double cutoff,
         Array<T> gradient, int threads) {
        const auto z = matrix(points, "points");
        const T* y = values(targets, "targets", z.rows);
        const Selection some = selection(anchors, "anchors", z.rows);
        const auto g = output(gradient, "gradient", z.rows, z.cols);
        check_softmax(0, cutoff);
        return without_gil(threads, [&](const Team& team) {
          return regression_sweep(z, y, some, cutoff, g, team);
        });
      },
      exact("points"), exact("targets"), exact("anchors"), py::arg("cutoff"), exact("gradient"),
      py::arg("threads"));

  module.def("contrastive_softmax", contrast<T>, exact("anchors"), exact("candidates"),
             exact("starts"), exact("relevant"), exact("weights"), py::arg("threads"));

  module.def(
      "hinge_sweep",
      [](const Array<T>& points, const Array<Row>& labels, const RowList& anchors,
         const RowList& items, const Array<T>& margins, double weight, Array<T> gradient,
         int threads) {
        const auto pairs = pairing(points, labels, anchors, items);
        return with_hinge(pairs.points, margins, weight, gradient, threads,
                          [&](const Hinge<T>& hinge, Matrix<T> g, const Team& team) {
                            return hinge_sweep(pairs, hinge, g, team);
                          });
      },
      exact("points"), exact("labels"), exact("anchors"), exact("items"), exact("margins"),
      py::arg("weight"), exact("gradient"), py::arg("threads"));

  module.def(
      "find_impostors",
      [](const Array<T>& points, const Array<Row>& labels, const RowList& anchors,
         const RowList& items, const Array<T>& radii, Index max_impostors, Index max_pairs,
         int threads) {
        const auto pairs = pairing(points, labels, anchors, items);
        const T* radii_sq = values(radii, "radii_sq", pairs.points.rows);
        require(max_impostors >= 1, "max_impostors", "must be positive");
        return without_gil(threads, [&](const Team& team) {
          return find_impostors(pairs, radii_sq, max_impostors,
                                std::min(max_pairs, PairGraph::kMaxPairs), team);
        });
      },
      exact("points"), exact("labels"), exact("anchors"), exact("items"), exact("radii_sq"),
      py::arg("max_impostors"), py::arg("max_pairs"), py::arg("threads"));
}

template <class T>
void bind_listed(py::class_<PairGraph>& graphs) {
  graphs.def(
      "distances",
      [](const PairGraph& graph, const Array<T>& points, int threads) {
        const auto z = matrix(points, "points", graph.n_rows());
        Array<T> distances(graph.size());
        T* result = distances.mutable_data();
        without_gil(threads, [&](const Team& team) { graph.distances(z, result, team); });
        return distances;
      },
      exact("points"), py::arg("threads"));

  graphs.def(
      "add_gradient",
      [](const PairGraph& graph, const Array<T>& points, const Array<T>& weights, Array<T> gradient,
         int threads) {
        const auto z = matrix(points, "points", graph.n_rows());
        const T* w = values(weights, "weights", graph.size());
        const auto g = output(gradient, "gradient", z.rows, z.cols);
        without_gil(threads, [&](const Team& team) { graph.add_gradient(z, w, g, team); });
      },
      exact("points"), exact("weights"), exact("gradient"), py::arg("threads"));

  graphs.def(
      "hinge",
      [](const PairGraph& graph, const Array<T>& points, const Array<T>& margins, double weight,
         Index max_impostors, Array<T> gradient, int threads) {
        const auto z = matrix(points, "points", graph.n_rows());
        require(max_impostors >= 1, "max_impostors", "must be positive");
        return with_hinge(z, margins, weight, gradient, threads,
                          [&](const Hinge<T>& hinge, Matrix<T> g, const Team& team) {
                            return hinge_pairs(graph, z, hinge, max_impostors, g, team);
                          });
      },
      exact("points"), exact("margins"), py::arg("weight"), py::arg("max_impostors"),
      exact("gradient"), py::arg("threads"));
}

}  // namespace

void bind_objectives(py::module_& module) {
  py::class_<PairGraph> graphs(module, "PairGraph");
  graphs.def(py::init(&make_graph), py::arg("n_rows"), exact("anchors"), exact("items"))
      .def("__len__", &PairGraph::size)
      .def("__sizeof__",
           [](const PairGraph& graph) { return 12 * graph.size() + 8 * graph.n_rows(); })
      .def(py::pickle(&graph_state, &graph_from_state))
      .def("pairs", list_pairs)
      .def("merged", merge, py::arg("other"), py::arg("threads"));
  bind_listed<float>(graphs);
  bind_listed<double>(graphs);
  bind_sweeps<float>(module);
  bind_sweeps<double>(module);
}

}  // namespace nearwise::bindings
