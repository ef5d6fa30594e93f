#include "tensor/save.h"

#include <algorithm>

#include "base/error.h"
#include "tensor/formats/pickle_writer.h"
#include "tensor/formats/safetensors.h"
#include "tensor/formats/structure.h"
#include "tensor/formats/zip_writer.h"
#include "tensor/open/entry_points.h"
#include "tensor/open/file_names.h"

namespace headrace {
namespace {

[[noreturn]] void fail_exists(const Location& location) {
  fail(ErrorKind::kChanged,
       "{}: a checkpoint is there already; to replace it, pass overwrite=True or --overwrite",
       location.url());
}

[[noreturn]] void fail_other_layout(const Folder& folder, std::string_view name) {
  fail(ErrorKind::kChanged,
       "{}: holds a checkpoint in another layout ({}), which cannot be replaced in one step; save "
       "to another folder, or remove it first",
       folder.location().url(), name);
}

/// A bucket may let its user write but not look. The write itself then refuses to replace.
bool is_known_to_exist(const Location& file, const IoContext& io) {
  try {
    return file.store->stat(file.key, io).has_value();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kPermissionDenied) throw;
    return false;
  }
}

/// Where a one-file checkpoint goes, once it is clear that opening `location` would find it.
Location choose_file(const Location& location, std::string_view default_name,
                     const SaveOptions& options, const IoContext& io) {
  const bool is_folder = location.key == location.folder();
  if (is_folder || !has_checkpoint_suffix(location.key)) {
    const Folder folder = list_checkpoint_folder(location, "", io);
    if (!is_folder && !folder.files().empty()) {
      fail(ErrorKind::kUsage, "{}: is a folder; name a file, or end the URL with '/'",
           location.url());
    }
    const std::vector<EntryPoint> entries = entry_points(folder, "", io);
    if (!entries.empty() && entries.front().names.front() != default_name) {
      fail_other_layout(folder, entries.front().names.front());
    }
  }
  const Location file = is_folder ? location.child(default_name) : location;
  if (!options.overwrite && is_known_to_exist(file, io)) fail_exists(file);
  return file;
}

void check_whole(const State& state) {
  for (const TensorSource& source : state.tensors) {
    if (source.box != Box::whole(source.shape)) {
      fail(ErrorKind::kUsage, "only {} of tensor '{}' is given, but one file needs all of it",
           format_box(source.box), source.name);
    }
  }
}

ObjectBuilder lay_out_safetensors(const State& state) {
  if (!state.values.empty()) {
    fail(ErrorKind::kUsage, "'{}' is not a tensor, and safetensors holds nothing else",
         state.values.begin()->first);
  }
  // With the widest elements first, every tensor is aligned for readers that map the file.
  std::vector<TensorSource> tensors = state.tensors;
  std::ranges::stable_sort(tensors, std::greater(), [](auto& t) { return bits_of(t.dtype); });
  std::vector<SafetensorsEntry> entries;
  entries.reserve(tensors.size());
  for (const TensorSource& t : tensors) entries.push_back({t.name, t.dtype, t.shape});
  ObjectBuilder object;
  object.add_bytes(encode_safetensors_header(entries, state.metadata));
  for (TensorSource& source : tensors) object.add_tensor(std::move(source));
  return object;
}

ObjectBuilder lay_out_torch_save(const State& state) {
  Value flat{.kind = Value::Kind::kDict};
  std::map<std::string_view, const TensorSource*> tensors;
  for (const TensorSource& source : state.tensors) {
    if (!tensors.emplace(source.name, &source).second || state.values.contains(source.name)) {
      fail(ErrorKind::kUsage, "the name '{}' is taken", source.name);
    }
    add_flat_leaf(flat, source.name);
  }
  for (const auto& [name, value] : state.values) add_flat_leaf(flat, name);
  if (state.structure) check_same_names(paths_of(*state.structure), paths_of(flat));

  PickleWriter pickle;
  pickle.value(state.structure ? *state.structure : flat, [&](const std::string& name) {
    with_context("'" + name + "'", [&] {
      if (const auto tensor = tensors.find(name); tensor != tensors.end()) {
        pickle.tensor(*tensor->second);
      } else {
        pickle.value(state.values.at(name));
      }
    });
  });
  ObjectBuilder object;
  add_torch_archive(object, pickle.finish(), pickle.storages());
  return object;
}

}  // namespace

void check_dcp_destination(const Location& folder, const SaveOptions& options,
                           const IoContext& io) {
  const Folder listed = list_checkpoint_folder(folder, "", io);
  if (listed.files().contains(kDcpRankMetadataName)) {
    fail_other_layout(listed, kDcpRankMetadataName);
  }
  const std::vector<EntryPoint> entries = entry_points(listed, "", io);
  if (!entries.empty() && entries.front().is_well_known &&
      entries.front().kind != EntryPoint::Kind::kDcp) {
    fail_other_layout(listed, entries.front().names.front());
  }
  if (listed.files().contains(kDcpMetadataName) && !options.overwrite) fail_exists(folder);
}

void save_checkpoint(const Location& location, Format format, const State& state,
                     const SaveOptions& options, const IoContext& io) {
  if (format == Format::kDcp) {
    check_dcp_destination(location, options, io);
    const std::string receipt = write_dcp_part(location, 0, state, options, io);
    commit_dcp(location, {&receipt, 1}, state.structure, options, io);
    return;
  }
  const bool is_safetensors = format == Format::kSafetensors;
  const ObjectBuilder object = with_context(location.url(), [&] {
    check_whole(state);
    return is_safetensors ? lay_out_safetensors(state) : lay_out_torch_save(state);
  });
  object.write(
      choose_file(location, is_safetensors ? kSafetensorsName : kTorchSaveName, options, io),
      state.staging, options, io);
}

void save_torch_pickle(const Location& location, std::string_view pickle,
                       std::span<const TensorSource> storages, const Staging& staging,
                       const SaveOptions& options, const IoContext& io) {
  ObjectBuilder object;
  add_torch_archive(object, pickle, storages);
  object.write(choose_file(location, kTorchSaveName, options, io), staging, options, io);
}

}  // namespace headrace
