#include <chrono>
#include <future>
#include <thread>

#include "bindings.h"

namespace headrace::python {

void run_interruptibly(const std::function<void(std::stop_token)>& work) {
  constexpr std::chrono::milliseconds kSignalPoll(50);
  std::packaged_task<void(std::stop_token)> task(work);
  std::future<void> done = task.get_future();
  bool interrupted = false;
  {
    const nb::gil_scoped_release release;
    // Leaving this scope requests the stop and joins.
    const std::jthread worker(std::move(task));
    while (!interrupted && done.wait_for(kSignalPoll) != std::future_status::ready) {
      const nb::gil_scoped_acquire acquire;
      interrupted = PyErr_CheckSignals() != 0;
    }
  }
  if (interrupted) throw nb::python_error();
  done.get();
}

}  // namespace headrace::python
