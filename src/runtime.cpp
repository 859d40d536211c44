// The runtime environment: BLAS, instruction sets and threads.
#include <dlfcn.h>

#include "arguments.hpp"
#include "nearwise/simd/dispatch.hpp"
#include "nearwise/support/blas.hpp"

namespace nearwise::bindings {
namespace {

// A search from SciPy's module finds the BLAS that it links, and that BLAS's own OpenMP runtime.
BlasThreadLimits find_thread_limits() {
  const py::object file = py::module_::import("scipy.linalg.cython_blas").attr("__file__");
  const auto path = py::module_::import("os").attr("fsencode")(file).cast<std::string>();
  void* scipy = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (scipy == nullptr) return {};
  return {reinterpret_cast<int (*)(int)>(dlsym(scipy, "MKL_Set_Num_Threads_Local")),
          reinterpret_cast<int (*)()>(dlsym(scipy, "omp_get_max_threads")),
          reinterpret_cast<void (*)(int)>(dlsym(scipy, "omp_set_num_threads"))};
}

}  // namespace

void bind_runtime(py::module_& module) {
  const py::object capsule = py::module_::import("nearwise._blas").attr("routines");
  const void* routines = PyCapsule_GetPointer(capsule.ptr(), "nearwise.blas_routines");
  if (routines == nullptr) throw py::error_already_set();
  set_blas(*static_cast<const BlasRoutines*>(routines), find_thread_limits());
  // A daemon thread may still be in a kernel when Python ends.
  Py_AtExit(close_blas);

  module.def("instruction_set", [] { return simd::instruction_set().name; });
  module.def("supported_instruction_sets", [] {
    std::vector<std::string> names;
    for (const auto& supported : simd::supported_instruction_sets()) {
      names.push_back(supported.name);
    }
    return names;
  });
  module.def("has_codes", [] { return simd::instruction_set().codes != nullptr; });
  module.def("compiler", [] { return __VERSION__; });
  module.def("has_openmp", has_openmp);
  module.def("processor_count", processor_count);
  module.def("openmp_thread_limit", openmp_thread_limit);
}

}  // namespace nearwise::bindings
