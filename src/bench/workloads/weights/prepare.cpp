#include "bench/workloads/weights/prepare.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/parallel.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/staging/unfinished_folder.h"
#include "bench/workloads/tensors/source.h"
#include "store/operations.h"
#include "store/unfinished.h"
#include "tensor/open/entry_points.h"
#include "tensor/open/file_names.h"
#include "tensor/sharding.h"

namespace headrace::bench {
namespace {

constexpr int kCompanionsInFlight = 16;

/// Weights, or the state of a training run, in formats that Headrace does not open by name.
constexpr auto kOtherWeightsSuffixes = std::to_array<std::string_view>(
    {".distcp", ".metadata", ".gguf", ".h5", ".msgpack", ".onnx", ".onnx_data", ".ot", ".tflite"});

bool is_weights_file(const std::string& name) {
  const std::string lower = lowercase(name.substr(name.rfind('/') + 1));
  if (lower.starts_with("tokenizer")) return false;
  return has_checkpoint_suffix(lower) || is_index_name(lower) ||
         std::ranges::any_of(kOtherWeightsSuffixes, [&](auto end) { return lower.ends_with(end); });
}

/// The other files in a model's folder, with keys relative to it.
struct Companions {
  std::vector<ObjectInfo> files;
  std::set<std::string> left_out;  ///< A sub-folder is left out as a whole.
};

std::vector<ObjectInfo> list_beside(const WeightsSource& weights, const IoContext& io) {
  const Location& folder = weights.folder();
  try {
    return list_all(*folder.store, {.prefix = folder.folder()}, io).objects;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUsage && error.kind() != ErrorKind::kPermissionDenied) throw;
    fmt::print(stderr, "Left out any configuration or tokenizer, since {} cannot be listed\n",
               printable(folder.url()));
    return {};
  }
}

Companions find_companions(const WeightsSource& weights, const Location& destination,
                           const IoContext& io) {
  if (weights.is_generated() || !weights.entry().empty()) return {};
  std::set<std::string_view> taken;
  for (const ObjectInfo& file : weights.files()) taken.insert(file.key);
  const auto top_of = [](const std::string& name) {
    const size_t slash = name.find('/');
    return slash == std::string::npos ? name : name.substr(0, slash + 1);
  };
  const std::string source_url = weights.folder().child("").url();
  const std::string copy_url = destination.child("").url();
  Companions companions;
  for (ObjectInfo& file : list_beside(weights, io)) {
    // An earlier copy may lie inside the source.
    if (copy_url.starts_with(source_url) &&
        weights.folder().store->url(file.key).starts_with(copy_url)) {
      continue;
    }
    file.key.erase(0, weights.folder().folder().size());
    if (taken.contains(file.key)) continue;
    const std::string top = top_of(file.key);
    // sentence-transformers keeps parts of the model in folders such as 2_Dense.
    const bool is_module = top.ends_with('/') && top.find('_') != std::string::npos &&
                           std::isdigit(static_cast<unsigned char>(top.front())) != 0;
    if ((top.starts_with('.') && top.ends_with('/')) || file.key.ends_with(kUnfinishedMarker) ||
        (is_weights_file(file.key) && !is_module)) {
      companions.left_out.insert(top);
    }
    companions.files.push_back(std::move(file));
  }
  std::erase_if(companions.files, [&](const ObjectInfo& file) {
    return companions.left_out.contains(top_of(file.key));
  });
  return companions;
}

/// Replacing files one by one leaves the others, and the folder might open as those.
void check_no_other_weights(const Location& destination, const std::set<std::string>& names,
                            std::string_view variant, const IoContext& io) {
  const Folder folder = list_checkpoint_folder(destination, variant, io);
  const std::vector<EntryPoint> entries = entry_points(folder, variant, io);
  if (entries.empty()) return;
  for (const std::string& name : entries.front().names) {
    if (names.contains(name)) continue;
    fail(ErrorKind::kUsage,
         "{}: holds other weights ({}), which the copy would not replace; choose another folder",
         destination.url(), name);
  }
}

void mirror_weights(const WeightsSource& weights, const Location& destination, bool overwrite,
                    std::string_view variant, const IoContext& io) {
  const Companions companions = find_companions(weights, destination, io);
  std::set<std::string> names;
  uint64_t bytes = 0;
  for (const auto* files : {&weights.files(), &companions.files}) {
    for (const ObjectInfo& file : *files) {
      names.insert(file.key);
      bytes += file.size;
    }
  }
  std::vector<std::string> keys;
  keys.reserve(names.size());
  for (const std::string& name : names) keys.push_back(destination.child(name).key);
  Store& store = *destination.store;
  std::atomic<bool> replaces = false;
  const auto look_for = [&](const std::string& key) {
    if (!store.stat(key, io)) return;
    replaces = true;
    if (overwrite) return;
    fail(ErrorKind::kUsage, "{}: exists; choose another folder, or pass --overwrite",
         store.url(key));
  };
  look_for(destination.child(kUnfinishedMarker).key);
  parallel_for(keys.size(), kCompanionsInFlight, [&](size_t i) { look_for(keys[i]); });
  if (weights.entry().empty()) check_no_other_weights(destination, names, variant, io);

  Progress progress;
  const auto write = [&] {
    // Weights last, for the sake of other readers, which take no notice of the marker.
    parallel_for(companions.files.size(), kCompanionsInFlight, [&](size_t i) {
      ObjectInfo original = companions.files[i];
      original.key.insert(0, weights.folder().folder());
      copy_object(*weights.folder().store, original, destination.child(companions.files[i].key), {},
                  io);
    });
    weights.write_to(destination, progress);
  };
  std::function<std::vector<std::string>()> made_keys;
  if (!replaces) made_keys = [&] { return keys; };
  fill_folder(destination, write, made_keys, io);
  progress.clear();
  report_left_out("other weights and hidden folders",
                  {companions.left_out.begin(), companions.left_out.end()});
  fmt::print("Wrote {} in {} files to {}\n", format_bytes(bytes), names.size(),
             printable(destination.url()));
}

}  // namespace

void prepare_weights(const std::string& source, const StorageOptions& source_options,
                     const Location& destination, bool overwrite,
                     const WeightsPreparation& preparation, const std::stop_token& stop) {
  const bool wants_spec = !preparation.sharding_out.empty();
  if (wants_spec != (preparation.ranks != 0) || (!wants_spec && !preparation.sharding.empty())) {
    fail(ErrorKind::kUsage, "a sharding spec needs both --ranks and --sharding-out");
  }
  const auto layers =
      preparation.layers != 0 ? std::optional<int64_t>(preparation.layers) : std::nullopt;
  const WeightsSource weights(source, layers, source_options, {stop}, preparation.variant);
  const std::string sharding = preparation.sharding.empty() ? "fsdp" : preparation.sharding;
  const ShardingSpec spec =
      wants_spec ? resolve_sharding(sharding, weights.index(), preparation.ranks) : ShardingSpec();

  // With the same folder on both sides there is nothing to copy, and only the spec is wanted.
  if (weights.is_generated() || weights.folder().child("").url() != destination.child("").url()) {
    mirror_weights(weights, destination, overwrite, preparation.variant, {stop});
  }
  if (wants_spec) {
    write_file(preparation.sharding_out, format_sharding(spec));
    fmt::print("Wrote the {} spec for {} ranks to {}\n", sharding, preparation.ranks,
               preparation.sharding_out);
  }
}

}  // namespace headrace::bench
