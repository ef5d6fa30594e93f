#include "base/log.h"

#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "base/per_process.h"
#include "bindings.h"

// The core's threads must never wait for the GIL, so they leave their lines here, and a thread that
// has it anyway passes them on.
namespace headrace::python {
namespace {

constexpr size_t kMaxWaitingLines = 100'000;

struct WaitingLines {
  std::mutex mutex;
  std::vector<std::pair<LogLevel, std::string>> lines;
};

constinit PerProcess<WaitingLines> waiting_lines;
std::atomic<bool> has_waiting_lines = false;

void keep_line(LogLevel level, const std::string& line) {
  const std::lock_guard lock(waiting_lines->mutex);
  if (waiting_lines->lines.size() < kMaxWaitingLines)
    waiting_lines->lines.emplace_back(level, line);
  has_waiting_lines = true;
}

/// logging.DEBUG, INFO and WARNING.
int python_level(LogLevel level) { return 10 * (static_cast<int>(level) + 1); }

nb::object log_module() { return nb::module_::import_("headrace._log"); }

}  // namespace

void deliver_log() {
  if (!has_waiting_lines || PyErr_Occurred() != nullptr || Py_IsInitialized() == 0) return;
  std::vector<std::pair<LogLevel, std::string>> lines;
  {
    const std::lock_guard lock(waiting_lines->mutex);
    lines.swap(waiting_lines->lines);
    has_waiting_lines = false;
  }
  try {
    const nb::object emit = log_module().attr("emit");
    for (const auto& [level, line] : lines)
      emit(python_level(level), nb::bytes(line.data(), line.size()));
  } catch (nb::python_error& error) {
    if (error.matches(PyExc_KeyboardInterrupt)) {
      PyErr_SetInterrupt();
    } else {
      error.discard_as_unraisable("headrace's log");
    }
  }
}

void follow_log_level() {
  if (Py_IsInitialized() == 0) return;
  // Lines of the other levels are few, and `logging` drops those that it does not want.
  const bool debug = nb::cast<bool>(
      log_module().attr("logger").attr("isEnabledFor")(python_level(LogLevel::kDebug)));
  set_log_level(debug ? LogLevel::kDebug : LogLevel::kInfo);
}

void bind_log(nb::module_& module) {
  set_log_level(is_logged(LogLevel::kDebug) ? LogLevel::kDebug : LogLevel::kInfo);
  set_log_sink(keep_line);
  module.def("deliver_log", &deliver_log);
}

}  // namespace headrace::python
