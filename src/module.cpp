#include "arguments.hpp"

PYBIND11_MODULE(_core, module) {
  module.doc() = "The compiled core of nearwise. Private: use nearwise.kernels.";
  nearwise::bindings::bind_runtime(module);
  nearwise::bindings::bind_products(module);
  nearwise::bindings::bind_sparse(module);
  nearwise::bindings::bind_objectives(module);
  nearwise::bindings::bind_differences(module);
  nearwise::bindings::bind_network(module);
  nearwise::bindings::bind_lists(module);
  nearwise::bindings::bind_neighbors(module);
  nearwise::bindings::bind_clustering(module);
}
