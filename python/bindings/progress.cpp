#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <atomic>

#include "base/progress_bar.h"
#include "bindings.h"

namespace headrace::python {
namespace {

/// A bar for a job of several loads or saves, which Python advances.
struct SteppedProgress {
  SteppedProgress(std::optional<bool> shown, const std::string& label, uint64_t total_bytes)
      : bar(std::in_place, shown, label, total_bytes, [this] { return done_bytes.load(); }) {}

  std::atomic<uint64_t> done_bytes = 0;
  std::optional<ProgressBar> bar;
};

}  // namespace

void bind_progress(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<SteppedProgress>(module, "ProgressBar")
      .def(nb::init<std::optional<bool>, const std::string&, uint64_t>(), "shown"_a.none(),
           "label"_a, "total_bytes"_a)
      .def(
          "advance", [](SteppedProgress& self, uint64_t bytes) { self.done_bytes += bytes; },
          "bytes"_a)
      .def("close", [](SteppedProgress& self) { self.bar.reset(); });
}

}  // namespace headrace::python
