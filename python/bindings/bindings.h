#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <stop_token>

namespace headrace::python {

namespace nb = nanobind;

/// Runs `work` on a thread of its own with the GIL released. On Ctrl-C it asks `work` to stop,
/// waits for it, and raises KeyboardInterrupt. `work` must not touch Python objects.
void run_interruptibly(const std::function<void(std::stop_token)>& work);

// One file for each.
void bind_errors(nb::module_& module);
void bind_image(nb::module_& module);
void bind_request_log(nb::module_& module);
void bind_checkpoint(nb::module_& module);
void bind_load(nb::module_& module);
void bind_values(nb::module_& module);
void bind_checkpoint_bench(nb::module_& module);
void bind_save(nb::module_& module);

}  // namespace headrace::python
