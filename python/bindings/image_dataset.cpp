#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "base/file.h"
#include "image.h"
#include "image/bulk.h"
#include "image/sources/columns.h"
#include "image/sources/url_table.h"
#include "image_cell.h"
#include "url_text.h"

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

std::string from_bytes(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// `label` is None, an int of 64 bits, a float, bytes for text, or a str of JSON.
Cell label_cell(nb::handle label) {
  if (label.is_none()) return {};
  if (nb::isinstance<nb::bytes>(label)) return from_bytes(nb::borrow<nb::bytes>(label));
  if (nb::isinstance<nb::str>(label)) return Json{nb::cast<std::string>(label)};
  if (nb::isinstance<nb::float_>(label)) return nb::cast<double>(label);
  return nb::cast<int64_t>(label);
}

DatasetHandle from_rows(const nb::iterable& rows, const UrlText& root,
                        const SourceOptions& options) {
  if (!std::ranges::all_of(options.fields, is_key_field)) {
    fail(ErrorKind::kUsage, "a list has no fields but '__key__'; give an Arrow table");
  }
  UrlTable table(field_columns({}, options));
  for (const nb::handle row : rows) {
    const std::string url = from_bytes(nb::cast<nb::bytes>(row[0]));
    try {
      table.add_url(std::string_view(url));
    } catch (const Error& error) {
      fail(error.kind(), "row {}: {}", table.size(), error.what());
    }
    table.labels.add(label_cell(nb::object(row[1])));
  }
  return {std::move(table).finish(root, options)};
}

SourceOptions make_options(StorageOptions storage_options, std::optional<uint64_t> limit,
                           std::string url_column, std::string image_column,
                           std::string label_column, std::string pattern, std::string_view kind,
                           const std::vector<nb::bytes>& classes, std::vector<std::string> fields,
                           bool share_listing) {
  SourceOptions options{.stores = StoreSet(std::move(storage_options)),
                        .limit = limit,
                        .url_column = std::move(url_column),
                        .image_column = std::move(image_column),
                        .label_column = std::move(label_column),
                        .pattern = std::move(pattern),
                        .kind = parse_source_kind(kind),
                        .fields = std::move(fields),
                        .parquet = make_pyarrow_reader()};
  for (const nb::bytes& name : classes) options.classes.push_back(from_bytes(name));
  try {
    if (share_listing) options.listings_folder = cache_directory() + "/listings";
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): without a home, each process lists.
  }
  return options;
}

nb::list fetch(const std::vector<UrlText>& urls, const StorageOptions& storage_options) {
  const StoreSet stores(storage_options);
  std::vector<std::string> contents;
  run_interruptibly([&](std::stop_token stop) {
    contents = fetch_all(as_strings(urls), stores, {std::move(stop)});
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
             const std::vector<int64_t>& words = self.dataset->labels().values;
             return to_numpy(words.data(), words.size(), self.dataset);
           })
      .def("name",
           [](Self self, uint64_t index) {
             if (index >= self.dataset->size()) throw nb::index_error();
             const std::string name = self.dataset->name(index);
             return nb::bytes(name.data(), name.size());
           })
      .def("subset",
           [](Self self, const nb::ndarray<const uint64_t, nb::ndim<1>, nb::c_contig>& indices) {
             const GilRelease release;
             return DatasetHandle{self.dataset->subset({indices.data(), indices.size()})};
           })
      .def("manifest",
           [](Self self) {
             const std::string manifest = self.dataset->manifest();
             return nb::bytes(manifest.data(), manifest.size());
           })
      .def("save", [](Self self, const UrlText& url, const StorageOptions& options) {
        const Location destination = open_location(url, options);
        run_interruptibly([&](std::stop_token stop) {
          save_manifest(*self.dataset, destination, {std::move(stop)});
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
    return nb::module_::import_("json").attr("loads")(
        nb::bytes(json->text.data(), json->text.size()));
  }
  return nb::none();
}

void bind_image_dataset(nb::module_& module) {
  nb::class_<SourceOptions>(module, "SourceOptions")
      .def(nb::new_(&make_options), "storage_options"_a, "limit"_a = nb::none(),
           "url_column"_a = "", "image_column"_a = "", "label_column"_a = "", "pattern"_a = "",
           "kind"_a = "", "classes"_a = nb::tuple(), "fields"_a = nb::tuple(),
           "share_listing"_a = false);
  bind_dataset_class(module);

  module.def("open_dataset", [](const UrlText& url, const SourceOptions& options) {
    return open_interruptibly([&](const IoContext& io) { return open_dataset(url, options, io); });
  });
  module.def("open_shards", [](const std::vector<UrlText>& urls, const SourceOptions& options) {
    return open_interruptibly(
        [&](const IoContext& io) { return open_shards(as_strings(urls), options, io); });
  });
  module.def("is_shard_url", &is_shard_url);
  module.def("parse_manifest", [](const nb::bytes& manifest, const SourceOptions& options) {
    return DatasetHandle{parse_manifest({manifest.c_str(), manifest.size()}, options)};
  });
  module.def("dataset_from_rows", &from_rows);
  module.def("dataset_from_arrow", [](nb::handle table, const UrlText& root,
                                      const SourceOptions& options) {
    return DatasetHandle{read_url_table(import_arrow(table), options).finish(root, options)};
  });
  module.def("fetch", &fetch);
}

}  // namespace headrace::python
