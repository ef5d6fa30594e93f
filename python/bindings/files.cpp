#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/file.h"
#include "bindings.h"
#include "store/files/copy.h"

namespace headrace::python {
namespace {

using namespace nb::literals;
using Globs = std::vector<std::string>;

// Paths and names cross as bytes, since a file's name need not be UTF-8.
std::string from_path(const nb::bytes& path) { return {path.c_str(), path.size()}; }
nb::bytes to_path(const std::string& path) { return nb::bytes(path.data(), path.size()); }

std::vector<std::pair<nb::bytes, uint64_t>> list_named_files(const nb::bytes& url,
                                                             const StorageOptions& storage_options,
                                                             Globs include, Globs exclude) {
  const Location location = open_location(from_path(url), storage_options);
  const FileFilter filter{std::move(include), std::move(exclude)};
  FileList list;
  run_interruptibly(
      [&](std::stop_token stop) { list = find_files(location, filter, {std::move(stop)}); });
  std::vector<std::pair<nb::bytes, uint64_t>> files;
  files.reserve(list.files.size());
  for (const ObjectInfo& file : list.files)
    files.emplace_back(to_path(list.name_of(file)), file.size);
  return files;
}

std::pair<nb::bytes, nb::bytes> download_files(const nb::bytes& url,
                                               const StorageOptions& storage_options,
                                               const std::optional<nb::bytes>& dest, Globs include,
                                               Globs exclude, std::optional<bool> progress,
                                               bool resume) {
  const Location source = open_location(from_path(url), storage_options);
  const auto folder = dest ? std::optional(from_path(*dest)) : std::nullopt;
  const CopyOptions options{{std::move(include), std::move(exclude)}, resume, progress};
  std::string path;
  run_interruptibly(
      [&](std::stop_token stop) { path = download(source, folder, options, {std::move(stop)}); });
  return {to_path(path), to_path(source.store->export_lookups())};
}

}  // namespace

void bind_files(nb::module_& module) {
  module.def("list_files", list_named_files, "url"_a, "storage_options"_a, "include"_a,
             "exclude"_a);
  module.def("cache_directory", [] { return to_path(cache_directory()); });
  module.def("download", download_files, "url"_a, "storage_options"_a, "dest"_a.none(), "include"_a,
             "exclude"_a, "progress"_a.none(), "resume"_a,
             "The folder, and the look-ups with which `open_checkpoint` opens the same commit.");
}

}  // namespace headrace::python
