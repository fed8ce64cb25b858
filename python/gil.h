// Lets other Python threads run during a call.
#pragma once

#include <Python.h>
#include <unistd.h>

namespace heddle::python {

/// Gives up the GIL while it lives, if this thread has it. Use it in place of nanobind's guard.
class GilReleased {
 public:
  GilReleased() : state_(PyGILState_Check() != 0 ? PyEval_SaveThread() : nullptr) {}
  GilReleased(const GilReleased&) = delete;

  ~GilReleased() {
    if (state_ == nullptr) return;
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      // Python is exiting, and ends a daemon thread with pthread_exit. Unwinding our frames would
      // abort, so the thread waits here for the end, as it does from Python 3.14 on.
      for (;;) ::pause();
    }
  }

 private:
  PyThreadState* state_;
};

/// Only this thread handles signals, and only it can take the GIL at any time and survive.
inline bool isMainThread() { return ::gettid() == ::getpid(); }

}  // namespace heddle::python
