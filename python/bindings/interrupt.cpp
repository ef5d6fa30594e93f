#include <cxxabi.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <future>
#include <thread>

#include "base/environment.h"
#include "base/parallel.h"
#include "bindings.h"

namespace headrace::python {
namespace {

[[noreturn]] void sleep_until_exit() {
  while (true) pause();
}

/// Runs `take_gil`, and goes no further if the interpreter ends the thread there.
template <typename Body>
void take_gil_or_sleep(Body&& take_gil) {
  try {
    take_gil();
  } catch (const abi::__forced_unwind&) {
    sleep_until_exit();
  }
}

}  // namespace

GilAcquire::GilAcquire() {
  // With no thread state and no interpreter to make one in, asking would crash.
  if (Py_IsInitialized() == 0 && PyGILState_GetThisThreadState() == nullptr) sleep_until_exit();
  take_gil_or_sleep([this] { state_ = PyGILState_Ensure(); });
}

GilAcquire::~GilAcquire() {
  // Python code that it called was ended while it waited for the GIL.
  if (Py_IsInitialized() == 0 && state_ == PyGILState_UNLOCKED && syscall(SYS_gettid) != getpid()) {
    sleep_until_exit();
  }
  PyGILState_Release(state_);
}

GilRelease::GilRelease() {
  take_gil_or_sleep(deliver_log);
  state_ = PyEval_SaveThread();
}

GilRelease::~GilRelease() {
  take_gil_or_sleep([this] { PyEval_RestoreThread(state_); });
}

void run_interruptibly(const std::function<void(std::stop_token)>& work) {
  constexpr std::chrono::milliseconds kSignalPoll(50);
  follow_log_level();
  // Python changes the environment only while it holds the GIL.
  const Environment environment = Environment::current();
  std::packaged_task<void(std::stop_token)> task(work);
  std::future<void> done = task.get_future();
  bool interrupted = false;
  {
    const GilRelease release;
    // Leaving this scope requests the stop and joins.
    const std::jthread worker = [&] {
      const EnvironmentScope scope(environment);
      return start_thread(std::ref(task));
    }();
    while (!interrupted && done.wait_for(kSignalPoll) != std::future_status::ready) {
      const GilAcquire acquire;
      deliver_log();
      interrupted = PyErr_CheckSignals() != 0;
    }
  }
  if (interrupted) throw nb::python_error();
  deliver_log();
  done.get();
}

}  // namespace headrace::python
