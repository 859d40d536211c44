// Releasing the GIL in a way that lets Python exit while a daemon thread is in a kernel.
#pragma once

#include <pybind11/pybind11.h>

#include <chrono>
#include <thread>

namespace nearwise::bindings {

class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ~ReleasedGil() { acquire(); }
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;

  // Runs Python's pending signal handlers, and `progress` unless it is null or None. Returns
  // whether any raised. Only for the thread that released the GIL.
  bool poll(pybind11::handle progress, double fraction) {
    acquire();
    bool raised = PyErr_CheckSignals() != 0;
    if (!raised && progress && !progress.is_none()) {
      PyObject* result = nullptr;
      parking_at_exit([&] { result = PyObject_CallFunction(progress.ptr(), "d", fraction); });
      raised = result == nullptr;
      Py_XDECREF(result);
    }
    state_ = PyEval_SaveThread();
    return raised;
  }

 private:
  // Once Python is exiting, it ends a thread that asks for the GIL with pthread_exit, and unwinding
  // through a kernel aborts the process. The thread sleeps instead, as it does from Python 3.14.
  template <class Call>
  static void parking_at_exit(Call call) {
    try {
      call();
    } catch (...) {
      while (true) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }

  void acquire() {
    parking_at_exit([&] { PyEval_RestoreThread(state_); });
  }

  PyThreadState* state_;
};

}  // namespace nearwise::bindings
