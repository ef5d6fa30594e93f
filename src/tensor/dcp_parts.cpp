// Each rank's data file, and the metadata that joins them.
#include "base/error.h"
#include "base/random.h"
#include "tensor/dcp_commit.h"
#include "tensor/formats/dcp_writer.h"
#include "tensor/formats/pickle_writer.h"
#include "tensor/formats/zip_writer.h"
#include "tensor/save.h"

namespace headrace {
namespace {

/// Returns the file's name, which is empty if there is nothing to write.
std::string write_data_file(const Location& folder, int rank, const ObjectBuilder& object,
                            const Staging& staging, SaveOptions options, const IoContext& io) {
  if (object.size() == 0) return "";
  std::string name =
      fmt::format("__{}_{}{}{}", rank, options.save_id, random_token(), kDcpDataSuffix);
  options.overwrite = true;  // The name is fresh, and a plain write can be retried safely.
  object.write(folder.child(name), staging, options, io);
  return name;
}

template <typename Add>
Extent measured(ObjectBuilder& object, const Add& add) {
  const uint64_t start = object.size();
  add();
  return {start, object.size() - start};
}

void add_tensor_archive(ObjectBuilder& object, const TensorSource& source) {
  PickleWriter pickle;
  with_context("tensor '" + source.name + "'", [&] { pickle.tensor(source); });
  add_torch_archive(object, pickle.finish(), pickle.storages());
}

/// Adds one rank's part to `whole`.
void merge_part(DcpMetadata& whole, DcpMetadata part) {
  const auto first_file = static_cast<uint32_t>(whole.files.size());
  whole.files.insert(whole.files.end(), part.files.begin(), part.files.end());
  for (auto& [name, path] : part.paths) {
    const auto known = whole.tensors.find(name);
    const auto tensor = part.tensors.find(name);
    const bool is_new = known == whole.tensors.end();
    if (whole.values.contains(name) ||
        (!is_new && (tensor == part.tensors.end() || tensor->second.dtype != known->second.dtype ||
                     tensor->second.shape != known->second.shape))) {
      fail(ErrorKind::kUsage, "two ranks saved different things as '{}'", name);
    }
    if (is_new) whole.paths.emplace_back(name, std::move(path));
    if (tensor == part.tensors.end()) {
      (whole.values[name] = part.values.at(name)).object += first_file;
      continue;
    }
    TensorInfo& merged =
        whole.tensors.try_emplace(name, tensor->second.dtype, tensor->second.shape).first->second;
    for (StoredChunk& chunk : tensor->second.chunks) {
      merged.chunks.emplace_back(std::move(chunk)).object += first_file;
    }
  }
}

/// Adds the parts' data files to `files`, even if they do not fit together.
std::string join_parts(std::span<const std::string> receipts, const std::optional<Value>& structure,
                       std::vector<std::string>& files) {
  std::vector<DcpMetadata> parts;
  for (const std::string& receipt : receipts) {
    const DcpMetadata& part = parts.emplace_back(parse_dcp_metadata(receipt));
    files.insert(files.end(), part.files.begin(), part.files.end());
  }
  DcpMetadata whole;
  for (DcpMetadata& part : parts) merge_part(whole, std::move(part));
  if (structure) {
    NamedPaths paths = paths_of(*structure);
    check_same_names(paths, whole.paths);
    whole.paths = std::move(paths);
  }
  return encode_dcp_metadata(whole);
}

}  // namespace

DcpDataFile write_dcp_data(const Location& folder, int rank,
                           std::span<const std::string_view> archives,
                           std::span<const TensorSource> tensors, const Staging& staging,
                           const SaveOptions& options, const IoContext& io) {
  ObjectBuilder object;
  DcpDataFile file;
  for (const std::string_view archive : archives) {
    file.archives.push_back(measured(object, [&] { object.add_tensor(source_of(archive)); }));
  }
  for (const TensorSource& source : tensors) {
    file.tensors.push_back(measured(object, [&] { add_tensor_archive(object, source); }));
  }
  file.name = write_data_file(folder, rank, object, staging, options, io);
  return file;
}

std::string write_dcp_part(const Location& folder, int rank, const State& state,
                           const SaveOptions& options, const IoContext& io) {
  ObjectBuilder object;
  DcpMetadata part;
  for (const auto& [name, value] : state.values) {
    const Extent extent = measured(object, [&] {
      PickleWriter pickle;
      with_context("plain value '" + name + "'", [&] { pickle.value(value); });
      add_torch_archive(object, pickle.finish(), pickle.storages());
    });
    part.values[name] = {.offset = extent.offset, .archive_size = extent.length};
    part.paths.emplace_back(name, Path{name});
  }
  for (const TensorSource& source : state.tensors) {
    const auto [entry, added] = part.tensors.try_emplace(source.name, source.dtype, source.shape);
    TensorInfo& tensor = entry->second;
    if (part.values.contains(source.name) || tensor.dtype != source.dtype ||
        tensor.shape != source.shape) {
      fail(ErrorKind::kUsage, "different things are saved as '{}'", source.name);
    }
    if (added) part.paths.emplace_back(source.name, Path{source.name});
    if (element_count(source.box.shape) == 0) continue;
    const Extent extent = measured(object, [&] { add_tensor_archive(object, source); });
    tensor.chunks.push_back({source.box, 0, extent.offset, {}, extent.length});
  }
  part.files = {write_data_file(folder, rank, object, state.staging, options, io)};
  // The receipt is the metadata that this part would have on its own.
  return encode_dcp_metadata(part);
}

void commit_dcp(const Location& folder, std::span<const std::string> receipts,
                const std::optional<Value>& structure, const SaveOptions& options,
                const IoContext& io) {
  std::vector<std::string> files;
  std::string metadata;
  try {
    metadata = join_parts(receipts, structure, files);
  } catch (const Error& error) {
    discard_dcp_data(folder, files, io);
    fail(ErrorKind::kUsage, "{}: nothing was saved: {}", folder.url(), error.what());
  }
  publish_dcp(folder, metadata, files, options, io);
}

}  // namespace headrace
