// Average linkage.
#include "arguments.hpp"
#include "nearwise/kernels/linkage.hpp"

namespace nearwise::bindings {

void bind_clustering(py::module_& module) {
  module.def(
      "average_linkage",
      [](const Array<double>& points, const Array<double>& signs, const Array<double>& offsets,
         double max_height, int threads, const py::object& progress) {
        const auto z = matrix(points, "points");
        require(z.rows > 0, "points", "must have rows");
        const double* axis_signs = values(signs, "signs", z.cols);
        require(std::all_of(axis_signs, axis_signs + z.cols,
                            [](double sign) { return sign == 1 || sign == -1; }),
                "signs", "must be 1 or -1");
        const double* point_offsets = values(offsets, "offsets", z.rows);
        require(!std::isnan(max_height), "max_height", "must be a number");
        const auto merges = without_gil(
            threads,
            [&](const Team& team) {
              return average_linkage(z, axis_signs, point_offsets, max_height, team);
            },
            progress);
        Array<double> tree({static_cast<Index>(merges.size()), Index{4}});
        double* next = tree.mutable_data();
        for (const auto& merge : merges) next = std::copy(merge.begin(), merge.end(), next);
        return tree;
      },
      exact("points"), exact("signs"), exact("offsets"), py::arg("max_height"), py::arg("threads"),
      py::arg("progress") = py::none());
}

}  // namespace nearwise::bindings
