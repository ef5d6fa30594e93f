#include "base/version.h"
#include "bindings.h"
#include "store/credentials/vendors.h"
#include "store/http/event_loop.h"

NB_MODULE(_core, module) {
  using namespace headrace::python;
  // The vendors' libraries are in this environment, whatever python3 on the path is.
  if (const nb::object python = nb::module_::import_("sys").attr("executable"); !python.is_none()) {
    headrace::credentials::set_python(
        nb::bytes(nb::module_::import_("os").attr("fsencode")(python)).c_str());
  }
  // While the GIL keeps other threads from changing the environment.
  headrace::http::initialize_libraries();
  // Objects that a daemon thread holds at exit are no leak.
  nb::set_leak_warnings(false);
  module.def("version", &headrace::version);
  bind_errors(module);
  bind_log(module);
  bind_image(module);
  bind_request_log(module);
  bind_files(module);
  bind_progress(module);
  bind_checkpoint(module);
  bind_load(module);
  bind_identity(module);
  bind_values(module);
  bind_generated(module);
  bind_save(module);
  bind_checkpoint_series(module);
}
