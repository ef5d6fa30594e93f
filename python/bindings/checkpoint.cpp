#include "tensor/checkpoint.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "base/error.h"
#include "base/parallel.h"
#include "bindings.h"
#include "tensor/formats/structure.h"
#include "url_text.h"

namespace headrace::python {
namespace {

using namespace nb::literals;
using Sizes = nb::typed<nb::tuple, int, nb::ellipsis>;

Sizes to_sizes(const Shape& shape) { return Sizes(nb::tuple(nb::cast(shape))); }

void bind_tensor_info(nb::module_& module) {
  nb::class_<TensorInfo>(module, "TensorInfo", "A stored tensor.")
      .def_prop_ro("shape", [](const TensorInfo& tensor) { return to_sizes(tensor.shape); })
      .def_prop_ro(
          "dtype", [](const TensorInfo& tensor) { return name_of(tensor.dtype); },
          "The name that torch and JAX use, such as 'bfloat16'.")
      .def_prop_ro("nbytes",
                   [](const TensorInfo& tensor) { return byte_count(tensor.dtype, tensor.shape); })
      .def_prop_ro(
          "chunks",
          [](const TensorInfo& tensor) {
            std::vector<std::pair<Sizes, Sizes>> boxes;
            boxes.reserve(tensor.chunks.size());
            for (const StoredChunk& chunk : tensor.chunks) {
              boxes.emplace_back(to_sizes(chunk.box.origin), to_sizes(chunk.box.shape));
            }
            return boxes;
          },
          "The origin and shape of each stored piece.")
      .def("__repr__", [](const TensorInfo& tensor) {
        return fmt::format("<TensorInfo {} {}>", name_of(tensor.dtype), format_shape(tensor.shape));
      });
}

/// A property that is built once, so that looking up each name in turn takes linear time.
template <typename Build>
auto cached(const char* slot, Build build) {
  using Result = std::invoke_result_t<Build, nb::pointer_and_handle<Checkpoint>>;
  return [slot, build](nb::pointer_and_handle<Checkpoint> self) {
    if (!nb::hasattr(self.h, slot)) nb::setattr(self.h, slot, build(self));
    return nb::borrow<Result>(nb::getattr(self.h, slot));
  };
}

/// What `find` gives for the flat names that it knows, in the order saved.
template <typename Item, typename Find>
auto in_saved_order(Find find) {
  return [find](nb::pointer_and_handle<Checkpoint> self) {
    nb::typed<nb::dict, nb::str, Item> items;
    for (const auto& [name, path] : paths_of(self.p->structure)) {
      if (const nb::object item = find(self, name, path)) items[nb::cast(name)] = item;
    }
    return items;
  };
}

/// The checkpoint's memory belongs to a capsule, which its TensorInfos share so as not to copy
/// millions of chunks. If they held the checkpoint itself, which caches them, it would never be
/// freed.
nb::typed<nb::object, Checkpoint> to_python_checkpoint(std::unique_ptr<Checkpoint> checkpoint) {
  const nb::capsule owner(checkpoint.get(),
                          [](void* held) noexcept { delete static_cast<Checkpoint*>(held); });
  nb::object object = nb::cast(checkpoint.release(), nb::rv_policy::reference_internal, owner);
  nb::setattr(object, "_owner", owner);
  return nb::typed<nb::object, Checkpoint>(std::move(object));
}

nb::object find_tensor(nb::pointer_and_handle<Checkpoint> self, const std::string& name,
                       const Path& /*path*/) {
  const auto found = self.p->index.tensors.find(name);
  if (found == self.p->index.tensors.end()) return {};
  return nb::cast(&found->second, nb::rv_policy::reference_internal, nb::getattr(self.h, "_owner"));
}

nb::object find_path(nb::pointer_and_handle<Checkpoint> /*self*/, const std::string& /*name*/,
                     const Path& path) {
  return nb::tuple(nb::cast(path));
}

std::vector<std::string> value_names(const Checkpoint& checkpoint) {
  std::vector<std::string> names;
  for (auto& [name, path] : paths_of(checkpoint.structure)) {
    if (checkpoint.values.contains(name)) names.push_back(std::move(name));
  }
  return names;
}

}  // namespace

void bind_checkpoint(nb::module_& module) {
  using PathTuple = nb::typed<nb::tuple, Path::value_type, nb::ellipsis>;
  bind_tensor_info(module);
  nb::class_<IoCounters>(module, "IoCounters", "What was asked of a store, retries included.")
      .def(nb::init<>())
      .def_prop_ro("bytes_read", [](const IoCounters& self) { return self.bytes_read.load(); })
      .def_prop_ro("bytes_written",
                   [](const IoCounters& self) { return self.bytes_written.load(); })
      .def_prop_ro("requests", [](const IoCounters& self) { return self.requests.load(); })
      .def_prop_ro("retries", [](const IoCounters& self) { return self.retries.load(); });
  nb::class_<Checkpoint>(module, "Checkpoint", nb::dynamic_attr(),
                         "A checkpoint's metadata, pinned to the versions of its files.")
      .def_prop_ro("url", [](const Checkpoint& self) { return UrlText{self.location.url()}; })
      .def_prop_ro(
          "format", [](const Checkpoint& self) { return name_of(self.format); },
          "'safetensors', 'dcp' or 'pt'.")
      .def_prop_ro("tensors", cached("_tensors", in_saved_order<TensorInfo>(find_tensor)),
                   "By flat name: the keys that lead to a tensor, joined with dots.")
      .def_prop_ro("value_names", value_names, "The flat names of everything but tensors.")
      .def_prop_ro("paths", cached("_paths", in_saved_order<PathTuple>(find_path)),
                   "The keys that lead to each tensor and plain value, by flat name.")
      .def_ro("metadata", &Checkpoint::metadata, "The `__metadata__` of safetensors files.")
      .def("__repr__", [](const Checkpoint& self) {
        return UrlText{fmt::format("<Checkpoint {}: {}, {} tensors, {} plain values>",
                                   self.location.url(), name_of(self.format),
                                   self.index.tensors.size(), self.values.size())};
      });

  module.def(
      "open_checkpoint",
      [](const UrlText& url, const StorageOptions& storage_options, IoCounters* counters,
         const std::string& variant, const nb::bytes& lookups) {
        const std::string_view known(lookups.c_str(), lookups.size());
        auto checkpoint = std::make_unique<Checkpoint>();
        run_interruptibly([&](std::stop_token stop) {
          const Location location = open_location(url, storage_options);
          if (!known.empty()) location.store->import_lookups(known);
          *checkpoint = open_checkpoint(location, {std::move(stop), counters}, variant);
        });
        return to_python_checkpoint(std::move(checkpoint));
      },
      "url"_a, "storage_options"_a, "counters"_a.none() = nb::none(), "variant"_a = "",
      "lookups"_a = nb::bytes(""));
  module.def(
      "export_lookups",
      [](const Checkpoint& checkpoint) {
        constexpr int kFilesAtOnce = 16;
        Store& store = *checkpoint.location.store;
        const std::vector<ObjectInfo>& files = checkpoint.index.objects;
        // Opening DCP only lists its data files.
        run_interruptibly([&](const std::stop_token& stop) {
          parallel_for(files.size(), kFilesAtOnce,
                       [&](size_t i) { store.stat(files[i].key, {stop}); });
        });
        const std::string lookups = store.export_lookups();
        return nb::bytes(lookups.data(), lookups.size());
      },
      "checkpoint"_a, "Its commit on the Hub and where its files are. It may hold signed URLs.");
}

}  // namespace headrace::python
