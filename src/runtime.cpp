// The runtime environment: BLAS, instruction sets and threads.
#include "arguments.hpp"
#include "nearwise/simd/dispatch.hpp"
#include "nearwise/support/blas.hpp"

namespace nearwise::bindings {

void bind_runtime(py::module_& module) {
  const py::object capsule = py::module_::import("nearwise._blas").attr("routines");
  const void* routines = PyCapsule_GetPointer(capsule.ptr(), "nearwise.blas_routines");
  if (routines == nullptr) throw py::error_already_set();
  set_blas(*static_cast<const BlasRoutines*>(routines));

  module.def("instruction_set", [] { return simd::instruction_set().name; });
  module.def("supported_instruction_sets", [] {
    std::vector<std::string> names;
    for (const auto& supported : simd::supported_instruction_sets()) {
      names.push_back(supported.name);
    }
    return names;
  });
  module.def("compiler", [] { return __VERSION__; });
  module.def("has_openmp", has_openmp);
  module.def("processor_count", processor_count);
  module.def("openmp_thread_limit", openmp_thread_limit);
}

}  // namespace nearwise::bindings
