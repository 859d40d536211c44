// Dense algebra: products, eigenproblems and sums of squares.
#include "nearwise/linalg/products.hpp"

#include "arguments.hpp"
#include "nearwise/kernels/scatter.hpp"
#include "nearwise/kernels/unit_rows.hpp"
#include "nearwise/linalg/eigen.hpp"

namespace nearwise::bindings {
namespace {

py::tuple as_tuple(const GroupSums& sums) {
  const auto array = [&](const std::vector<double>& entries) {
    return Array<double>({sums.dim, sums.dim}, entries.data());
  };
  return py::make_tuple(sums.count, Array<double>(sums.dim, sums.total.data()), array(sums.between),
                        array(sums.within), array(sums.unbiased));
}

template <class T>
Strided<const T> factor(const Array<T>& array, const char* name, bool transposes) {
  const Strided<const T> view = strided(matrix(array, name));
  return transposes ? transposed(view) : view;
}

Matrix<const double> square(const Array<double>& array, const char* name) {
  const auto view = matrix(array, name);
  require(view.rows == view.cols, name, "must be square");
  return view;
}

py::tuple eigenpairs(const Array<double>& symmetric, int threads) {
  const auto a = square(symmetric, "matrix");
  Array<double> eigenvalues(a.rows);
  Array<double> vectors({a.rows, a.rows});
  double* first = eigenvalues.mutable_data();
  const auto view = output(vectors, "vectors");
  without_gil(threads, [&](const Team& team) { descending_eigh(a, first, view, team); });
  return py::make_tuple(eigenvalues, vectors);
}

void solve_in_place(const Array<double>& lower, bool transposes, Array<double> rows, int threads) {
  const auto l = square(lower, "lower");
  const auto b = output(rows, "rows", kAny, l.cols);
  without_gil(threads, [&](const Team& team) { solve_triangular(l, transposes, b, team); });
}

template <class T, class Unit>
void scale_rows(const Array<T>& points, Array<Unit> units, int threads) {
  const auto x = matrix(points, "points");
  const auto u = output(units, "units", x.rows);
  require(u.cols >= x.cols, "units", "has too few columns");
  without_gil(threads, [&](const Team& team) { unit_rows(x, u, team); });
}

template <class T>
void bind_for(py::module_& module) {
  module.def("unit_rows", scale_rows<T, float>, exact("points"), exact("units"),
             py::arg("threads"));
  module.def("unit_rows", scale_rows<T, double>, exact("points"), exact("units"),
             py::arg("threads"));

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
      "matmul",
      [](const Array<T>& first, bool transposes_first, const Array<T>& second,
         bool transposes_second, int threads) {
        const auto a = factor(first, "first", transposes_first);
        const auto b = factor(second, "second", transposes_second);
        require(a.cols == b.rows, "second", "does not match the first factor");
        Array<T> product({a.rows, b.cols});
        const auto view = output(product, "product");
        without_gil(threads, [&](const Team& team) { matmul(a, b, view, team); });
        return product;
      },
      exact("first"), py::arg("transposes_first"), exact("second"), py::arg("transposes_second"),
      py::arg("threads"));

  module.def(
      "affine_map",
      [](const Array<T>& points, const Array<T>& centre, const Array<T>& map,
         const Array<T>& offset, int threads) {
        const auto x = matrix(points, "points");
        const auto l = matrix(map, "map", kAny, x.cols);
        const T* before = values(centre, "centre", x.cols);
        const T* after = values(offset, "offset", l.rows);
        Array<T> embedding({x.rows, l.rows});
        const auto z = output(embedding, "embedding");
        without_gil(threads, [&](const Team& team) { affine_map(x, before, l, after, z, team); });
        return embedding;
      },
      exact("points"), exact("centre"), exact("map"), exact("offset"), py::arg("threads"));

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
        const std::int64_t* starts = group_bounds(bounds, members.size());
        const Index n_groups = bounds.size() - 1;
        const double* centre = values(origin, "origin", x.cols);
        return as_tuple(without_gil(threads, [&](const Team& team) {
          return group_sums(x, rows, starts, n_groups, centre, team);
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
  module.def("descending_eigh", eigenpairs, exact("matrix"), py::arg("threads"));
  module.def("solve_triangular", solve_in_place, exact("lower"), py::arg("transposes"),
             exact("rows"), py::arg("threads"));
}

}  // namespace nearwise::bindings
