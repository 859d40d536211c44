// Releasing the GIL in a way that lets Python exit while a daemon thread is in a kernel.
#pragma once

#include <pybind11/pybind11.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "nearwise/support/fork.hpp"

namespace nearwise::bindings {

class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  // Once Python is exiting, it ends a thread that asks for the GIL. glibc does that by unwinding,
  // which would abort the process here. The thread sleeps instead, as it does from Python 3.14.
  ~ReleasedGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;

  // Runs Python's pending signal handlers, and `progress` unless it is null or None. Returns
  // whether any raised. Only for the thread that released the GIL.
  bool poll(pybind11::handle progress, double fraction) {
    bool raised = false;
    ++n_polling_;
    if (!is_exiting_) {
      PyEval_RestoreThread(state_);
      raised = PyErr_CheckSignals() != 0;
      if (!raised && progress && !progress.is_none()) {
        PyObject* result = PyObject_CallFunction(progress.ptr(), "d", fraction);
        raised = result == nullptr;
        Py_XDECREF(result);
      }
      state_ = PyEval_SaveThread();
    }
    --n_polling_;
    return raised;
  }

  // A thread must not be ended in a poll, since its team is using its stack. So the polls stop
  // before Python begins to exit.
  static void stop_polls_at_exit() {
    call_in_forked_child([] { n_polling_ = 0; });
    const auto stop = [] {
      is_exiting_ = true;
      const ReleasedGil released;
      while (n_polling_ > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    };
    pybind11::module_::import("atexit").attr("register")(pybind11::cpp_function(stop));
  }

 private:
  static inline std::atomic<bool> is_exiting_{false};
  static inline std::atomic<int> n_polling_{0};
  PyThreadState* state_;
};

}  // namespace nearwise::bindings
