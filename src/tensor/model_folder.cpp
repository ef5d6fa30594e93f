#include "tensor/model_folder.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/random.h"
#include "base/text.h"
#include "store/operations.h"
#include "tensor/formats/json_scan.h"
#include "tensor/formats/limits.h"
#include "tensor/formats/safetensors.h"
#include "tensor/open/entry_points.h"
#include "tensor/open/file_names.h"

namespace headrace {
namespace {

constexpr std::string_view kModelIndexName = "model.safetensors.index.json";
constexpr int kShardRemovalsInFlight = 16;

void name_shards(std::vector<ModelShard>& shards, std::string_view stem) {
  for (size_t i = 0; i < shards.size(); ++i) {
    shards[i].file = shards.size() == 1
                         ? std::string(kSafetensorsName)
                         : fmt::format("{}-{:05}-of-{:05}.safetensors", stem, i + 1, shards.size());
  }
}

/// Whether the folder holds weights, all of which a save can replace in one step.
bool holds_model(const Folder& folder, const IoContext& io) {
  const std::vector<EntryPoint> entries = entry_points(folder, "", io);
  if (!entries.empty() && entries.front().is_well_known &&
      unsharded_name(entries.front().names.front()) != kSafetensorsName) {
    fail(ErrorKind::kChanged,
         "{}: holds a checkpoint in another layout ({}), which cannot be replaced in one step; "
         "save to another folder, or remove it first",
         folder.location().url(), entries.front().names.front());
  }
  return folder.files().contains(kSafetensorsName) || folder.files().contains(kModelIndexName);
}

std::string encode_model_index(const ModelPlan& plan) {
  uint64_t total = 0;
  std::vector<std::string> lines;
  for (const ModelShard& shard : plan.shards) {
    total += shard.bytes;
    for (const std::string& name : shard.tensors) {
      lines.push_back(fmt::format("    {}: {}", quote_json(name), quote_json(shard.file)));
    }
  }
  return fmt::format(
      "{{\n  \"metadata\": {{\"total_size\": {}}},\n  \"weight_map\": {{\n{}\n  }}\n}}\n", total,
      join(lines, ",\n"));
}

/// None if there is no index, or it is damaged.
std::set<std::string> files_of_old_index(const Location& index, const IoContext& io) try {
  std::set<std::string> files;
  const ReadResult old = read_bytes(*index.store, {.key = index.key}, limits::kJsonBytes, io);
  for (const auto& [tensor, file] : parse_shard_index(old.bytes)) {
    check_relative_path(file);
    if (file.ends_with(".safetensors")) files.insert(file);
  }
  return files;
} catch (const Error& error) {
  if (error.kind() != ErrorKind::kNotFound && error.kind() != ErrorKind::kInvalidData) throw;
  return {};
}

/// What stays behind takes room but does no harm.
void remove_leftovers(const Location& folder, std::span<const std::string> files,
                      const IoContext& io) {
  try {
    parallel_for(files.size(), kShardRemovalsInFlight,
                 [&](size_t i) { folder.store->remove(folder.child(files[i]).key, io); });
  } catch (const Error& error) {
    log_at(LogLevel::kWarning, "{}: shards that are no longer used stay there: {}", folder.url(),
           error.what());
  }
}

}  // namespace

ModelPlan plan_model(const Location& folder, std::span<const ModelTensor> tensors,
                     uint64_t max_shard_bytes, const SaveOptions& options, const IoContext& io) {
  if (max_shard_bytes == 0) fail(ErrorKind::kUsage, "the size of a shard must be positive");
  const Folder listed = list_checkpoint_folder(folder, "", io);
  ModelPlan plan{.shards = {{}}, .replaces = holds_model(listed, io)};
  if (plan.replaces && !options.overwrite) {
    fail(ErrorKind::kChanged,
         "{}: a checkpoint is there already; to replace it, pass overwrite=True or --overwrite",
         folder.url());
  }
  for (const auto& [name, bytes] : tensors) {
    const ModelShard& last = plan.shards.back();
    if (last.bytes > 0 && last.bytes + bytes > max_shard_bytes) plan.shards.emplace_back();
    plan.shards.back().tensors.push_back(name);
    plan.shards.back().bytes += bytes;
  }
  name_shards(plan.shards, "model");
  const auto is_taken = [&](const ModelShard& shard) {
    return listed.files().contains(shard.file);
  };
  if (std::ranges::any_of(plan.shards, is_taken) || (plan.replaces && !listed.is_listed())) {
    name_shards(plan.shards, "model-" + random_token().substr(0, 8));
  }
  return plan;
}

void write_model_shard(const Location& folder, const std::string& file, const State& state,
                       const SaveOptions& options, const IoContext& io) {
  SaveOptions of_shard = options;
  // Two saves at once must not mix their shards.
  of_shard.overwrite = options.overwrite && file == kSafetensorsName;
  save_checkpoint(folder.child(file), Format::kSafetensors, state, of_shard, io);
}

void publish_model(const Location& folder, const ModelPlan& plan, const SaveOptions& options,
                   const IoContext& io) {
  Store& store = *folder.store;
  const Location index = folder.child(kModelIndexName);
  std::set<std::string> old =
      plan.replaces ? files_of_old_index(index, io) : std::set<std::string>();
  const bool is_sharded = plan.shards.size() > 1;
  if (is_sharded) {
    const std::string text = encode_model_index(plan);
    write_bytes(store, index.key, bytes_of(text),
                {.overwrite = plan.replaces, .sync = options.sync, .verify = options.verify}, io);
  }
  if (!plan.replaces) return;
  // Readers take model.safetensors before an index.
  store.remove(is_sharded ? folder.child(kSafetensorsName).key : index.key, io);
  for (const ModelShard& shard : plan.shards) old.erase(shard.file);
  remove_leftovers(folder, std::vector(old.begin(), old.end()), io);
}

void discard_model_shards(const Location& folder, std::span<const std::string> files) {
  // A lone file is the model itself.
  if (std::ranges::count(files, kSafetensorsName) == 0) remove_leftovers(folder, files, {});
}

}  // namespace headrace
