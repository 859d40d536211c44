// The runtime environment: BLAS, instruction sets and threads.
#include "arguments.hpp"
#include "nearwise/simd/dispatch.hpp"
#include "nearwise/support/blas.hpp"

namespace nearwise::bindings {
namespace {

// The addresses of BlasThreadLimits' functions, each 0 if there is none.
void set_limits(std::uintptr_t swap_mkl, std::uintptr_t get_openmp, std::uintptr_t set_openmp) {
  // NOLINTBEGIN(performance-no-int-to-ptr): ctypes gives addresses as integers
  set_blas_thread_limits({reinterpret_cast<int (*)(int)>(swap_mkl),
                          reinterpret_cast<int (*)()>(get_openmp),
                          reinterpret_cast<void (*)(int)>(set_openmp)});
  // NOLINTEND(performance-no-int-to-ptr)
}

}  // namespace

void bind_runtime(py::module_& module) {
  const py::object capsule = py::module_::import("nearwise._blas").attr("routines");
  const void* routines = PyCapsule_GetPointer(capsule.ptr(), "nearwise.blas_routines");
  if (routines == nullptr) throw py::error_already_set();
  set_blas(*static_cast<const BlasRoutines*>(routines));
  // A daemon thread may still be in a kernel when Python ends.
  Py_AtExit(close_blas);
  ReleasedGil::stop_polls_at_exit();

  module.def("set_blas_thread_limits", set_limits);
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
