#include "base/version.h"
#include "bindings.h"

NB_MODULE(_core, module) {
  using namespace headrace::python;
  module.def("version", &headrace::version);
  bind_errors(module);
  bind_image(module);
  bind_request_log(module);
  bind_checkpoint(module);
  bind_load(module);
  bind_values(module);
  bind_save(module);
}
