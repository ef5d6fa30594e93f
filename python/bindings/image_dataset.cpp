#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "image.h"
#include "image/bulk.h"
#include "image/sources/url_table.h"
#include "image_cell.h"

namespace headrace::python {
namespace {

using namespace image;
using namespace nb::literals;

template <typename Open>
DatasetHandle open_interruptibly(Open open) {
  DatasetHandle handle;
  run_interruptibly(
      [&](std::stop_token stop) { handle.dataset = open(IoContext{std::move(stop)}); });
  return handle;
}

DatasetHandle from_rows(const nb::iterable& rows, const std::string& root,
                        const SourceOptions& options) {
  UrlTable table;
  for (const nb::handle row : rows) {
    const nb::object url = row[0];
    const nb::object label = row[1];
    with_context(fmt::format("row {}", table.size()), [&] {
      table.add(nb::cast<std::string_view>(url), nb::cast<std::optional<std::string>>(label));
    });
  }
  return {std::move(table).finish(root, options)};
}

nb::list fetch(const std::vector<std::string>& urls, const StorageOptions& storage_options) {
  std::vector<std::string> contents;
  run_interruptibly([&](std::stop_token stop) {
    contents = fetch_all(urls, storage_options, {std::move(stop)});
  });
  nb::list result;
  for (std::string& content : contents) {
    const std::string taken = std::move(content);
    result.append(nb::bytes(taken.data(), taken.size()));
  }
  return result;
}

void bind_dataset_class(nb::module_& module) {
  using Self = const DatasetHandle&;
  nb::class_<DatasetHandle>(module, "Dataset")
      .def("__len__", [](Self self) { return self.dataset->size(); })
      .def("classes",
           [](Self self) {
             std::vector<nb::bytes> names;
             for (const std::string& name : self.dataset->labels().classes) {
               names.emplace_back(name.data(), name.size());
             }
             return names;
           })
      .def("field_names", [](Self self) { return self.dataset->field_names(); })
      .def("has_float_labels", [](Self self) { return self.dataset->labels().floats; })
      .def("label_width", [](Self self) { return self.dataset->labels().width; })
      .def("labels",
           [](Self self) {
             return to_numpy(self.dataset->labels().values.data(), self.dataset->size(),
                             self.dataset);
           })
      .def("name",
           [](Self self, uint64_t index) {
             if (index >= self.dataset->size()) throw nb::index_error();
             const std::string name = self.dataset->name(index);
             return nb::bytes(name.data(), name.size());
           })
      .def("manifest",
           [](Self self) {
             const std::string manifest = self.dataset->manifest();
             return nb::bytes(manifest.data(), manifest.size());
           })
      .def("save", [](Self self, std::string_view url, const StorageOptions& options) {
        run_interruptibly([&](std::stop_token stop) {
          save_manifest(*self.dataset, open_location(url, options), {std::move(stop)});
        });
      });
}

}  // namespace

nb::object to_python(const Cell& cell) {
  const auto text = [](const std::string& utf8) {
    PyObject* decoded = PyUnicode_DecodeUTF8(utf8.data(), std::ssize(utf8), "surrogateescape");
    if (decoded == nullptr) throw nb::python_error();
    return nb::steal(decoded);
  };
  if (const auto* value = std::get_if<std::string>(&cell)) return text(*value);
  if (const auto* value = std::get_if<int64_t>(&cell)) return nb::int_(*value);
  if (const auto* value = std::get_if<double>(&cell)) return nb::float_(*value);
  if (const auto* value = std::get_if<bool>(&cell)) return nb::bool_(*value);
  if (const auto* blob = std::get_if<Blob>(&cell)) {
    return nb::bytes(blob->bytes.data(), blob->bytes.size());
  }
  if (const auto* json = std::get_if<Json>(&cell)) {
    return nb::module_::import_("json").attr("loads")(text(json->text));
  }
  return nb::none();
}

void bind_image_dataset(nb::module_& module) {
  nb::class_<SourceOptions>(module, "SourceOptions")
      .def(
          "__init__",
          [](SourceOptions* self, StorageOptions storage_options, std::optional<uint64_t> limit,
             std::string url_column, std::string image_column, std::string label_column) {
            new (self) SourceOptions{std::move(storage_options), limit,
                                     std::move(url_column),      std::move(image_column),
                                     std::move(label_column),    make_pyarrow_reader()};
          },
          "storage_options"_a, "limit"_a = nb::none(), "url_column"_a = "", "image_column"_a = "",
          "label_column"_a = "");
  bind_dataset_class(module);

  module.def("open_dataset", [](std::string_view url, const SourceOptions& options) {
    return open_interruptibly([&](const IoContext& io) { return open_dataset(url, options, io); });
  });
  module.def("open_shards", [](const std::vector<std::string>& urls, const SourceOptions& options) {
    return open_interruptibly([&](const IoContext& io) { return open_shards(urls, options, io); });
  });
  module.def("is_shard_url", &is_shard_url);
  module.def("parse_manifest", [](const nb::bytes& manifest, const SourceOptions& options) {
    return DatasetHandle{parse_manifest({manifest.c_str(), manifest.size()}, options)};
  });
  module.def("dataset_from_rows", &from_rows);
  module.def("dataset_from_arrow", [](nb::handle table, const std::string& root,
                                      const SourceOptions& options) {
    return DatasetHandle{read_url_table(import_arrow(table), options).finish(root, options)};
  });
  module.def("fetch", &fetch);
}

}  // namespace headrace::python
