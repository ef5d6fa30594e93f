#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <stop_token>

namespace headrace::python {

namespace nb = nanobind;

// While the interpreter exits, it ends any other thread that asks for the GIL by unwinding its
// stack, which aborts the process in C++ code. With these two the thread sleeps instead, as it does
// from Python 3.14. Use them in place of nanobind's.

class GilAcquire {
 public:
  GilAcquire();
  GilAcquire(const GilAcquire&) = delete;
  GilAcquire& operator=(const GilAcquire&) = delete;
  ~GilAcquire();

 private:
  PyGILState_STATE state_{};
};

class GilRelease {
 public:
  /// Calls `deliver_log` first, so whoever waits in short steps keeps the log flowing.
  GilRelease();
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease();

 private:
  PyThreadState* state_ = nullptr;
};

/// Runs `work` on a thread of its own with the GIL released. On Ctrl-C it asks `work` to stop,
/// waits for it, and raises KeyboardInterrupt. `work` must not touch Python objects. It
/// reads the environment as it was at the call.
void run_interruptibly(const std::function<void(std::stop_token)>& work);

/// Hands Python's `logging` the lines that other threads have left. Needs the GIL.
void deliver_log();
/// Has the core log what the logger "headrace" is now set to take. Needs the GIL.
void follow_log_level();

// One file for each.
void bind_log(nb::module_& module);
void bind_errors(nb::module_& module);
void bind_image(nb::module_& module);
void bind_request_log(nb::module_& module);
void bind_checkpoint(nb::module_& module);
void bind_load(nb::module_& module);
void bind_identity(nb::module_& module);
void bind_values(nb::module_& module);
void bind_generated(nb::module_& module);
void bind_checkpoint_series(nb::module_& module);
void bind_save(nb::module_& module);
void bind_files(nb::module_& module);
void bind_progress(nb::module_& module);

}  // namespace headrace::python
