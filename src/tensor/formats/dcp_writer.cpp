#include "tensor/formats/dcp_writer.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/parallel.h"
#include "base/random.h"
#include "store/operations.h"
#include "tensor/formats/limits.h"
#include "tensor/formats/pickle_writer.h"
#include "tensor/formats/torch_types.h"
#include "tensor/formats/zip_writer.h"

namespace headrace {
namespace {

/// They mostly wait for the store.
constexpr int kRemovingThreads = 32;

class MetadataEncoder {
 public:
  explicit MetadataEncoder(const DcpMetadata& metadata) : metadata_(metadata) {}

  std::string run() {
    object("Metadata", [&] {
      key("state_dict_metadata").dict([&] { for_each_entry(&MetadataEncoder::write_entry); });
      key("planner_data").dict([&] { for_each_entry(&MetadataEncoder::write_path); });
      key("storage_data").dict([&] { for_each_entry(&MetadataEncoder::write_storage); });
      key("storage_meta").none();
      key("version").string("1.0.0");
    });
    return out_.finish();
  }

 private:
  PickleWriter& key(std::string_view name) {
    out_.repeated_string(name);
    return out_;
  }

  static std::string qualified(std::string_view name) {
    return std::string(kDcpModule).append(name);
  }

  void object(std::string_view name, const PickleWriter::Body& attributes) {
    out_.instance(qualified(name), [&] { out_.dict(attributes); });
  }

  void write_size(std::string_view name, DType dtype, const Shape& counts) {
    key(name).call("torch.Size", [&] { out_.integers(to_torch_counts(dtype, counts)); });
  }

  void for_each_entry(void (MetadataEncoder::*write)(const std::string&, const Path&)) {
    for (const auto& [name, path] : metadata_.paths) (this->*write)(name, path);
  }

  void write_properties(DType dtype) {
    key("properties").instance(qualified("TensorProperties"), [&] {
      out_.tuple([&] {
        out_.global(torch_name_of(dtype));
        out_.call("torch.serialization._get_layout", [&] { key("torch.strided"); });
        out_.boolean(false);  // requires_grad
        out_.call(qualified("_MEM_FORMAT_ENCODING"), [&] { out_.integer(0); });
        out_.boolean(false);  // pin_memory
      });
    });
  }

  void write_entry(const std::string& name, const Path& /*path*/) {
    key(name);
    if (metadata_.values.contains(name)) {
      object("BytesStorageMetadata", [] {});
      return;
    }
    const TensorInfo& tensor = metadata_.tensors.at(name);
    object("TensorStorageMetadata", [&] {
      write_properties(tensor.dtype);
      write_size("size", tensor.dtype, tensor.shape);
      key("chunks").list([&] {
        for (const StoredChunk& chunk : tensor.chunks) {
          object("ChunkStorageMetadata", [&] {
            write_size("offsets", tensor.dtype, chunk.box.origin);
            write_size("sizes", tensor.dtype, chunk.box.shape);
          });
        }
      });
    });
  }

  void write_path(const std::string& name, const Path& path) {
    key(name).tuple([&] {
      for (const auto& step : path) {
        if (const auto* text = std::get_if<std::string>(&step)) {
          key(*text);
        } else {
          out_.integer(std::get<int64_t>(step));
        }
      }
    });
  }

  void write_storage(const std::string& name, const Path& /*path*/) {
    const auto write_place = [&](const auto& item) {
      out_.instance(kDcpStorageInfo, [&] {
        out_.dict([&] {
          key("relative_path").repeated_string(metadata_.files.at(item.object));
          key("offset").integer(item.offset);
          key("length").integer(item.archive_size);
        });
      });
    };
    if (const auto value = metadata_.values.find(name); value != metadata_.values.end()) {
      object("MetadataIndex", [&] { key("fqn").repeated_string(name); });
      write_place(value->second);
      return;
    }
    const TensorInfo& tensor = metadata_.tensors.at(name);
    for (size_t i = 0; i < tensor.chunks.size(); ++i) {
      object("MetadataIndex", [&] {
        key("fqn").repeated_string(name);
        key("index").integer(i);
        write_size("offset", tensor.dtype, tensor.chunks[i].box.origin);
      });
      write_place(tensor.chunks[i]);
    }
  }

  const DcpMetadata& metadata_;
  PickleWriter out_;
};

/// Returns the file's name, which is empty if there is nothing to write.
std::string write_data_file(const Location& folder, int rank, const ObjectBuilder& object,
                            const Staging& staging, SaveOptions options, const IoContext& io) {
  if (object.size() == 0) return "";
  std::string name = fmt::format("__{}_{}{}", rank, random_token(), kDcpDataSuffix);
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

/// The data files that the folder's metadata names; none if that cannot be read. Only these are
/// safe to remove, since any other may belong to a save that is still running.
std::vector<std::string> current_data_files(const Location& folder, const IoContext& io) {
  const Location file = folder.child(kDcpMetadataName);
  try {
    return parse_dcp_metadata(read_bytes(*file.store, {file.key}, limits::kPickleBytes, io).bytes)
        .files;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kCancelled) throw;
    return {};
  }
}

/// Returns the URLs of those that remain.
std::vector<std::string> remove_files(const Location& folder, const std::vector<std::string>& names,
                                      const IoContext& io) {
  std::vector<std::string> remaining(names.size());
  parallel_for(names.size(), kRemovingThreads, [&](size_t i) {
    const Location file = folder.child(names[i]);
    try {
      file.store->remove(file.key, io);
    } catch (const Error&) {
      remaining[i] = file.url();
    }
  });
  std::erase(remaining, "");
  return remaining;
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

std::string encode_dcp_metadata(const DcpMetadata& metadata) {
  return MetadataEncoder(metadata).run();
}

std::vector<std::string> publish_dcp(const Location& folder, std::string_view metadata,
                                     const std::vector<std::string>& files,
                                     const SaveOptions& options, const IoContext& io) {
  const Location file = folder.child(kDcpMetadataName);
  std::vector<std::string> replaced;
  if (options.overwrite) replaced = current_data_files(folder, io);
  try {
    write_bytes(*file.store, file.key, bytes_of(metadata),
                {.overwrite = options.overwrite, .sync = options.sync}, io);
  } catch (const Error& error) {
    // After any other failure the metadata may yet have arrived, so its files must stay.
    if (error.kind() != ErrorKind::kChanged) throw;
    // A retry also meets the metadata of its own first attempt, if only the reply was lost.
    if (read_bytes(*file.store, {file.key, 0, metadata.size() + 1}, UINT64_MAX, io).bytes !=
        metadata) {
      remove_files(folder, files, io);
      fail(ErrorKind::kChanged, "{}: another save finished here first; its checkpoint is kept",
           folder.url());
    }
  }
  const std::set<std::string> kept(files.begin(), files.end());
  std::erase_if(replaced, [&](const std::string& name) {
    return kept.contains(name) || !name.ends_with(kDcpDataSuffix);
  });
  return remove_files(folder, replaced, io);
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
  std::vector<DcpMetadata> parts;
  std::vector<std::string> files;
  for (const std::string& receipt : receipts) {
    const DcpMetadata& part = parts.emplace_back(parse_dcp_metadata(receipt));
    files.insert(files.end(), part.files.begin(), part.files.end());
  }
  std::string metadata;
  try {
    DcpMetadata whole;
    for (DcpMetadata& part : parts) merge_part(whole, std::move(part));
    check_tiling(whole);
    if (structure) {
      NamedPaths paths = paths_of(*structure);
      check_same_names(paths, whole.paths);
      whole.paths = std::move(paths);
    }
    metadata = encode_dcp_metadata(whole);
    // What could not be read back must not replace what can.
    structure_of(parse_dcp_metadata(metadata).paths);
  } catch (const Error& error) {
    remove_files(folder, files, io);
    fail(ErrorKind::kUsage, "{}: nothing was saved: {}", folder.url(), error.what());
  }
  publish_dcp(folder, metadata, files, options, io);
}

}  // namespace headrace
