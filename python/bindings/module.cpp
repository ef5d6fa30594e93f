#include "base/version.h"
#include "bindings.h"
#include "store/credentials/vendors.h"

NB_MODULE(_core, module) {
  using namespace headrace::python;
  // The vendors' libraries are in this environment, whatever python3 on the path is.
  if (const nb::object python = nb::module_::import_("sys").attr("executable"); !python.is_none()) {
    headrace::credentials::set_python(
        nb::bytes(nb::module_::import_("os").attr("fsencode")(python)).c_str());
  }
  module.def("version", &headrace::version);
  bind_errors(module);
  bind_image(module);
  bind_request_log(module);
  bind_checkpoint(module);
  bind_load(module);
  bind_identity(module);
  bind_values(module);
  bind_checkpoint_bench(module);
  bind_save(module);
}
