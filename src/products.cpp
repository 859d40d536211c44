// Dense products: projection, its transpose, and sums of squares.
#include "nearwise/kernels/products.hpp"

#include "arguments.hpp"
#include "nearwise/kernels/scatter.hpp"

namespace nearwise::bindings {
namespace {

py::tuple as_tuple(const GroupSums& sums) {
  const auto square = [&](const std::vector<double>& entries) {
    return Array<double>({sums.dim, sums.dim}, entries.data());
  };
  return py::make_tuple(sums.count, Array<double>(sums.dim, sums.total.data()),
                        square(sums.between), square(sums.within), square(sums.unbiased));
}

template <class T>
void bind_for(py::module_& module) {
  module.def(
      "project",
      [](const Array<T>& points, const Array<T>& map, Array<T> embedding, int threads) {
        const auto x = matrix(points, "points");
        const auto l = matrix(map, "map", kAny, x.cols);
        const auto z = output(embedding, "embedding", x.rows, l.rows);
        without_gil(threads, [&](const Team& team) { project(x, l, z, team); });
      },
      exact("points"), exact("map"), exact("embedding"), py::arg("threads"));

  module.def(
      "backproject",
      [](const Array<T>& gradient, const Array<T>& points, int threads) {
        const auto x = matrix(points, "points");
        const auto g = matrix(gradient, "gradient", x.rows);
        Array<double> result({g.cols, x.cols});
        const auto view = output(result, "result");
        without_gil(threads, [&](const Team& team) { backproject(g, x, view, team); });
        return result;
      },
      exact("gradient"), exact("points"), py::arg("threads"));

  module.def(
      "group_sums",
      [](const Array<T>& points, const Array<Row>& members, const Array<std::int64_t>& bounds,
         const Array<double>& origin, int threads) {
        const auto x = matrix(points, "points");
        const Row* rows = numbers_below(x.rows, members, "members");
        const std::int64_t* first = values(bounds, "bounds");
        const std::int64_t* last = first + bounds.size();
        require(first != last && *first == 0 && last[-1] == members.size() &&
                    std::adjacent_find(first, last, std::greater_equal<>()) == last,
                "bounds", "must ascend from 0 to the number of members");
        const double* centre = values(origin, "origin", x.cols);
        return as_tuple(without_gil(threads, [&](const Team& team) {
          return group_sums(x, rows, first, last - first - 1, centre, team);
        }));
      },
      exact("points"), exact("members"), exact("bounds"), exact("origin"), py::arg("threads"));

  module.def(
      "pair_sums",
      [](const Array<T>& first, const Array<T>& second, const Array<double>& weights,
         const Array<double>& origin, int threads) {
        const auto a = matrix(first, "first");
        const auto b = matrix(second, "second", a.rows, a.cols);
        const double* counts = values(weights, "weights", a.rows);
        const double* centre = values(origin, "origin", a.cols);
        return as_tuple(without_gil(
            threads, [&](const Team& team) { return pair_sums(a, b, counts, centre, team); }));
      },
      exact("first"), exact("second"), exact("weights"), exact("origin"), py::arg("threads"));
}

}  // namespace

void bind_products(py::module_& module) {
  bind_for<float>(module);
  bind_for<double>(module);
}

}  // namespace nearwise::bindings
