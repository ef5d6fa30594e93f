#include "tensor/dcp_commit.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/parallel.h"
#include "base/units.h"
#include "store/operations.h"
#include "tensor/formats/dcp_metadata.h"
#include "tensor/formats/folder.h"
#include "tensor/formats/limits.h"

namespace headrace {
namespace {

/// They mostly wait for the store.
constexpr int kRemovingThreads = 32;

using FileNames = std::set<std::string>;

/// Unset if the folder has none.
std::optional<std::string> stored_metadata(const Location& folder, const IoContext& io) {
  const Location file = folder.child(kDcpMetadataName);
  try {
    return read_bytes(*file.store, {file.key}, limits::kDcpMetadataBytes, io).bytes;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kNotFound) throw;
    return std::nullopt;
  }
}

FileNames files_named_by(std::string_view metadata) {
  const std::vector<std::string> files = parse_dcp_metadata(metadata).files;
  return {files.begin(), files.end()};
}

/// The checkpoint that a save is about to replace.
struct ReplacedCheckpoint {
  std::optional<std::string> metadata;
  /// Only these may be removed, since any other file may belong to a save that is still running.
  FileNames files;
};

/// What cannot be read can still be replaced, but then nothing of it is removed.
ReplacedCheckpoint find_replaced(const Location& folder, const IoContext& io) {
  ReplacedCheckpoint replaced;
  try {
    replaced.metadata = stored_metadata(folder, io);
    if (replaced.metadata) replaced.files = files_named_by(*replaced.metadata);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kInvalidData && error.kind() != ErrorKind::kPermissionDenied) {
      throw;
    }
  }
  // A file in a sub-folder may be shared with another checkpoint.
  std::erase_if(replaced.files, [](const std::string& name) {
    return !name.ends_with(kDcpDataSuffix) || name.find('/') != std::string::npos;
  });
  return replaced;
}

/// Returns the URLs of those that remain.
std::vector<std::string> remove_files(const Location& folder, const FileNames& names,
                                      const IoContext& io) {
  std::vector<std::string> remaining(names.begin(), names.end());
  parallel_for(remaining.size(), kRemovingThreads, [&](size_t i) {
    const Location file = folder.child(remaining[i]);
    try {
      file.store->remove(file.key, io);
      remaining[i].clear();
    } catch (const Error&) {
      remaining[i] = file.url();
    }
  });
  std::erase(remaining, "");
  return remaining;
}

/// Throws kNotFound if a data file is gone or too short.
void check_data_files(const Location& folder, const DcpFileEnds& ends, const FileNames& replaced,
                      const IoContext& io) {
  const Folder present(folder, io);
  if (!present.is_listed()) return;
  // Ranks may save to disks of their own, which are joined later, as in Ray Train. That is only
  // ruled out where the save would replace a checkpoint that is whole on this disk.
  const auto is_present = [&](const std::string& name) { return present.files().contains(name); };
  if (!folder.store->capabilities().remote &&
      (replaced.empty() || !std::ranges::all_of(replaced, is_present))) {
    return;
  }
  for (const auto& [name, end] : ends) {
    const Location file = folder.child(name);
    const auto listed = present.files().find(name);
    // A network file system's listing may lag behind.
    if (listed != present.files().end() && listed->second.size >= end) continue;
    const std::optional<ObjectInfo> object = file.store->stat(file.key, io);
    if (object && object->size >= end) continue;
    fail(ErrorKind::kNotFound, "{} is missing or cut off; do all ranks save to one folder?", name);
  }
}

void write_metadata(const Location& folder, std::string_view metadata, const SaveOptions& options,
                    const IoContext& io) {
  const Location file = folder.child(kDcpMetadataName);
  write_bytes(*file.store, file.key, bytes_of(metadata),
              {.overwrite = options.overwrite, .sync = options.sync, .verify = options.verify}, io);
}

/// Removes the data of `replaced`, once the store shows sound metadata that does not name it.
std::vector<std::string> remove_replaced(const Location& folder, std::string_view metadata,
                                         ReplacedCheckpoint replaced, const SaveOptions& options,
                                         const IoContext& io) {
  const std::optional<std::string> stored = stored_metadata(folder, io);
  if (!stored || stored == replaced.metadata) {
    fail(ErrorKind::kUnavailable,
         "{}: the store took the new metadata but does not show it; nothing was removed",
         folder.url());
  }
  if (*stored != metadata) {
    try {
      // Another save has finished since, and torch's own writer uses the same names every time.
      for (const std::string& name : files_named_by(*stored)) replaced.files.erase(name);
    } catch (const Error& error) {
      write_metadata(folder, replaced.metadata.value(), options, io);
      fail(ErrorKind::kUnavailable,
           "{}: the new metadata came back unreadable ({}), so the old checkpoint was put back",
           folder.url(), error.what());
    }
  }
  return remove_files(folder, replaced.files, io);
}

}  // namespace

DcpFileEnds check_dcp_metadata(std::string_view bytes) {
  if (bytes.size() > limits::kDcpMetadataBytes) {
    fail(ErrorKind::kInvalidData, "its metadata is past the limit of {}",
         format_bytes(limits::kDcpMetadataBytes));
  }
  const DcpMetadata metadata = parse_dcp_metadata(bytes);
  check_tiling(metadata);
  structure_of(metadata.paths);
  std::vector<uint64_t> ends(metadata.files.size());
  const auto extend = [&](const auto& item) {
    ends[item.object] = std::max(ends[item.object], item.offset + item.archive_size);
  };
  for (const auto& [name, value] : metadata.values) {
    if (value.archive_size != 0) extend(value);
  }
  for (const auto& [name, tensor] : metadata.tensors) std::ranges::for_each(tensor.chunks, extend);
  DcpFileEnds named;
  for (size_t i = 0; i < ends.size(); ++i) named.emplace(metadata.files[i], ends[i]);
  return named;
}

void discard_dcp_data(const Location& folder, const std::vector<std::string>& files,
                      const IoContext& io) {
  FileNames unused(files.begin(), files.end());
  try {
    if (const std::optional<std::string> stored = stored_metadata(folder, io)) {
      for (const std::string& name : files_named_by(*stored)) unused.erase(name);
    }
  } catch (const Error&) {
    return;  // Any of them may be in use.
  }
  remove_files(folder, unused, io);
}

std::vector<std::string> publish_dcp(const Location& folder, std::string_view metadata,
                                     const std::vector<std::string>& files,
                                     const SaveOptions& options, const IoContext& io) {
  ReplacedCheckpoint replaced;
  if (options.overwrite) replaced = find_replaced(folder, io);
  DcpFileEnds ends;
  try {
    ends = check_dcp_metadata(metadata);
    check_data_files(folder, ends, replaced.files, io);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kInvalidData && error.kind() != ErrorKind::kNotFound) throw;
    discard_dcp_data(folder, files, io);
    fail(ErrorKind::kUsage, "{}: nothing was saved: {}", folder.url(), error.what());
  }
  try {
    write_metadata(folder, metadata, options, io);
  } catch (const Error& error) {
    // After any other failure the metadata may yet have arrived, so its files must stay.
    if (error.kind() != ErrorKind::kChanged) throw;
    // A retry also meets the metadata of its own first attempt, if only the reply was lost.
    if (stored_metadata(folder, io) != metadata) {
      discard_dcp_data(folder, files, io);
      fail(ErrorKind::kChanged, "{}: another save finished here first; its checkpoint is kept",
           folder.url());
    }
  }
  std::erase_if(replaced.files, [&](const std::string& name) { return ends.contains(name); });
  if (replaced.files.empty()) return {};
  return remove_replaced(folder, metadata, std::move(replaced), options, io);
}

}  // namespace headrace
