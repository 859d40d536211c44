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

  // Runs Python's pending signal handlers. Only for the thread that released the GIL.
  bool signal_handler_raised() {
    acquire();
    const bool raised = PyErr_CheckSignals() != 0;
    state_ = PyEval_SaveThread();
    return raised;
  }

 private:
  // Once Python is exiting, it ends a thread that asks for the GIL with pthread_exit, and unwinding
  // through a kernel aborts the process. The thread sleeps instead, as it does from Python 3.14.
  void acquire() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }

  PyThreadState* state_;
};

}  // namespace nearwise::bindings
