#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "tensor/generated.h"

namespace headrace::python {

void bind_generated(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "generate_shard",
      [](std::string_view name, const Shape& shape,
         const std::vector<std::pair<int64_t, int64_t>>& slices,
         const nb::ndarray<uint8_t, nb::c_contig, nb::device::cpu>& out) {
        Box box;
        for (const auto& [begin, end] : slices) {
          box.origin.push_back(begin);
          box.shape.push_back(end - begin);
        }
        generate_shard(name, shape, box, std::as_writable_bytes(std::span(out.data(), out.size())));
      },
      "name"_a, "shape"_a, "slices"_a, "out"_a.noconvert(),
      "Fills `out` with the bytes that the checkpoint benchmark expects in a part of a tensor.");
}

}  // namespace headrace::python
