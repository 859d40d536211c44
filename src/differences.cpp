// The kernels of the learners that work on differences of rows: ITML, LFDA, LSML, SCML and SDML.
#include "arguments.hpp"
#include "nearwise/kernels/affinity.hpp"
#include "nearwise/kernels/comparisons.hpp"
#include "nearwise/kernels/graphical_lasso.hpp"
#include "nearwise/kernels/quadratic.hpp"

namespace nearwise::bindings {
namespace {

Array<double> forms_of(const Array<double>& rows, const Array<double>& form, int threads) {
  const auto x = matrix(rows, "rows");
  const auto m = matrix(form, "matrix", x.cols, x.cols);
  Array<double> forms(x.rows);
  double* result = forms.mutable_data();
  without_gil(threads, [&](const Team& team) { quadratic_forms(x, m, result, team); });
  return forms;
}

Array<double> scatter_of(const Array<double>& rows, const Array<double>& weights, int threads) {
  const auto x = matrix(rows, "rows");
  const double* w = values(weights, "weights", x.rows);
  Array<double> scatter({x.cols, x.cols});
  const auto view = output(scatter, "scatter");
  without_gil(threads, [&](const Team& team) { weighted_scatter(x, w, view, team); });
  return scatter;
}

template <class T>
py::tuple sums_of_affinities(const Array<T>& points, const Array<std::int64_t>& bounds,
                             const Array<T>& scales, int threads) {
  const auto x = matrix(points, "points");
  const std::int64_t* starts = group_bounds(bounds, x.rows);
  const Index n_classes = bounds.size() - 1;
  const T* factors = values(scales, "scales", x.rows);
  Array<double> degrees(x.rows);
  Array<T> later({x.rows, x.cols});
  double* totals = degrees.mutable_data();
  const auto view = output(later, "later");
  without_gil(threads, [&](const Team& team) {
    affinity_sums(x, starts, n_classes, factors, totals, view, team);
  });
  return py::make_tuple(degrees, later);
}

void lasso_pass(const Array<double>& covariance, const Array<double>& penalties,
                Array<double> precision, Array<double> dual) {
  const auto s = matrix(covariance, "covariance");
  require(s.rows == s.cols, "covariance", "must be square");
  const auto bounds = matrix(penalties, "penalties", s.rows, s.rows);
  require(std::all_of(bounds.data, bounds[s.rows], [](double bound) { return bound >= 0; }),
          "penalties", "must not be negative");
  const auto m = output(precision, "precision", s.rows, s.rows);
  const auto u = output(dual, "dual", s.rows, s.rows);
  without_gil(1, [&](const Team& team) { graphical_lasso_pass(s, bounds, m, u, team); });
}

py::tuple hinge_of(const Array<double>& distances, const Array<Row>& near, const Array<Row>& far,
                   const Array<double>& weights, double smoothing) {
  const double* d = values(distances, "distances");
  const Comparisons comparisons{numbers_below(distances.size(), near, "near"),
                                numbers_below(distances.size(), far, "far", near.size()),
                                values(weights, "weights", near.size()), near.size()};
  require(smoothing > 0, "smoothing", "must be positive");
  Array<double> slopes(distances.size());
  double* result = slopes.mutable_data();
  std::fill_n(result, slopes.size(), 0.0);
  const HingeSums sums = without_gil(
      1, [&](const Team&) { return comparison_hinge(d, comparisons, smoothing, result); });
  return py::make_tuple(sums.smoothed, sums.exact, slopes);
}

}  // namespace

void bind_differences(py::module_& module) {
  module.def("quadratic_forms", forms_of, exact("rows"), exact("matrix"), py::arg("threads"));
  module.def("weighted_scatter", scatter_of, exact("rows"), exact("weights"), py::arg("threads"));
  module.def("affinity_sums", sums_of_affinities<float>, exact("points"), exact("bounds"),
             exact("scales"), py::arg("threads"));
  module.def("affinity_sums", sums_of_affinities<double>, exact("points"), exact("bounds"),
             exact("scales"), py::arg("threads"));
  module.def("graphical_lasso_pass", lasso_pass, exact("covariance"), exact("penalties"),
             exact("precision"), exact("dual"));
  module.def("comparison_hinge", hinge_of, exact("distances"), exact("near"), exact("far"),
             exact("weights"), py::arg("smoothing"));
}

}  // namespace nearwise::bindings
