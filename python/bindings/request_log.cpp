#include "base/request_log.h"

#include "bindings.h"

namespace headrace::python {

void bind_request_log(nb::module_& module) {
  module.def("record_requests", [] { client_request_log().start(); });
  module.def("take_requests", [] {
    nb::typed<nb::list, nb::typed<nb::tuple, double, double, double, int, int>> rows;
    for (const RequestRecord& each : client_request_log().take()) {
      rows.append(nb::make_tuple(each.start, each.first_byte, each.end, each.bytes, each.status));
    }
    return rows;
  });
}

}  // namespace headrace::python
