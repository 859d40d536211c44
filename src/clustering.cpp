// Average linkage.
#include "arguments.hpp"
#include "nearwise/kernels/linkage.hpp"

namespace nearwise::bindings {

void bind_clustering(py::module_& module) {
  module.def(
      "average_linkage",
      [](const Array<double>& points, const Array<double>& signs, const Array<double>& offsets,
         int threads) {
        const auto z = matrix(points, "points");
        require(z.rows > 0, "points", "must have rows");
        const double* axis_signs = values(signs, "signs", z.cols);
        const double* point_offsets = values(offsets, "offsets", z.rows);
        Array<double> tree({z.rows - 1, Index{4}});
        const auto view = output(tree, "tree");
        without_gil(threads, [&](const Team& team) {
          average_linkage(z, axis_signs, point_offsets, view, team);
        });
        return tree;
      },
      exact("points"), exact("signs"), exact("offsets"), py::arg("threads"));
}

}  // namespace nearwise::bindings
