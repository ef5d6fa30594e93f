#include "tensor/open/entry_points.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "store/operations.h"
#include "store/unfinished.h"
#include "tensor/formats/json_scan.h"
#include "tensor/formats/limits.h"
#include "tensor/open/file_names.h"

namespace headrace {
namespace {

using EntryKind = EntryPoint::Kind;
using Names = std::vector<std::string>;

constexpr std::string_view kConfigName = "config.json";
/// Mistral's copy of the weights, under other tensor names, beside the one for transformers.
constexpr std::string_view kConsolidatedName = "consolidated.safetensors";

/// In the order in which transformers, and then diffusers, look for them.
constexpr auto kWellKnownNames = std::to_array<std::string_view>({
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.bin.index.json",
    "diffusion_pytorch_model.bin",
});

/// How the names of the files that trainers and converters leave beside the weights begin.
constexpr auto kSideFilePrefixes =
    std::to_array<std::string_view>({"adapter_model", "openvino_", "optimizer", "rng_state",
                                     "scaler", "scheduler", "tokenizer", "training_args"});

bool is_side_file(std::string_view name) {
  return std::ranges::any_of(kSideFilePrefixes,
                             [&](std::string_view prefix) { return name.starts_with(prefix); });
}

bool is_well_known(std::string_view name) {
  return std::ranges::find(kWellKnownNames, name) != kWellKnownNames.end();
}

bool is_weights_or_index(std::string_view name) {
  // macOS leaves a "._" file beside each one that it copies.
  if (name.starts_with("._")) return false;
  if (!is_index_name(name)) return has_checkpoint_suffix(name);
  return !name.starts_with("flax_model.") && !name.starts_with("tf_model.");
}

template <typename Keep>
Names names_where(const Names& names, Keep keep) {
  Names kept;
  std::ranges::copy_if(names, std::back_inserter(kept), keep);
  return kept;
}

/// Leaves out the remains of a set of shards that a whole set has since replaced.
Names without_leftover_shards(const Names& names) {
  const std::vector<Names> sets = numbered_sets(names);
  std::set<std::string> whole;
  for (const Names& set : sets) {
    if (!missing_shard(set)) whole.insert(unsharded_name(set.front()));
  }
  Names kept;
  for (const Names& set : sets) {
    if (missing_shard(set) && whole.contains(unsharded_name(set.front()))) continue;
    kept.insert(kept.end(), set.begin(), set.end());
  }
  return kept;
}

/// Chooses among the files of one variant, by the names that they would have without it.
class Chooser {
 public:
  Chooser(const Folder& folder, std::string_view variant) {
    for (const auto& [name, object] : folder.files()) {
      if (!is_weights_or_index(name)) continue;
      const auto plain = variant.empty() ? std::optional(name) : without_variant(name, variant);
      if (plain) real_names_.emplace(*plain, name);
    }
    for (const auto& [name, real] : real_names_) {
      (is_index_name(name) ? indexes_ : weights_).push_back(name);
      unsharded_.insert(unsharded_name(name));
    }
  }

  std::vector<EntryPoint> choose() && {
    for (const std::string_view name : kWellKnownNames) {
      if (real_names_.contains(name)) add(entry_for(std::string(name)));
    }
    const Names indexes = names_where(indexes_, [&](const std::string& name) {
      return !is_well_known(name) && !is_variant(name) && !is_side_file(name);
    });
    const Names of_safetensors = names_where(indexes, [](const std::string& name) {
      return lowercase(name).find(".safetensors.") != std::string::npos;
    });
    const Names& best = of_safetensors.empty() ? indexes : of_safetensors;
    if (best.size() == 1) add(entry_for(best.front()));
    add_loose_files();
    return std::move(entries_);
  }

  EntryPoint entry_for(const std::string& name) const {
    if (!is_index_name(name)) return {EntryKind::kFile, {name}, {}, is_well_known(name)};
    const std::string whole = unsharded_name(name);
    const std::vector<Names> sets = numbered_sets(names_where(weights_, [&](const auto& other) {
      return other != whole && unsharded_name(other) == whole && !is_rank_file_name(other);
    }));
    const bool is_certain = sets.size() == 1 && !missing_shard(sets.front());
    return {EntryKind::kIndex, {name}, is_certain ? sets.front() : Names(), is_well_known(name)};
  }

  /// Whether there is more than one checkpoint that the folder could mean.
  bool has_choice() const {
    std::set<std::pair<std::string, bool>> checkpoints;
    for (const auto& [name, real] : real_names_) {
      const std::string whole = unsharded_name(name);
      if (!is_side_file(name) || name.starts_with("adapter_")) {
        checkpoints.emplace(whole, whole == name);
      }
    }
    return checkpoints.size() > 1;
  }

 private:
  void add(EntryPoint entry) {
    for (Names* names : {&entry.names, &entry.others}) {
      for (std::string& name : *names) name = real_names_.at(name);
    }
    entries_.push_back(std::move(entry));
  }

  /// Whether taking out one word, such as ".fp16", gives the name of other weights here.
  bool is_variant(const std::string& name) const {
    const Names words = split(unsharded_name(name), '.');
    for (size_t i = 1; i < words.size(); ++i) {
      if (words[i].empty() || std::isalpha(static_cast<unsigned char>(words[i][0])) == 0) continue;
      Names rest = words;
      rest.erase(rest.begin() + static_cast<std::ptrdiff_t>(i));
      if (unsharded_.contains(join(rest, "."))) return true;
    }
    return false;
  }

  void add_loose_files() {
    const Names loose = without_leftover_shards(
        names_where(weights_, [](const std::string& name) { return !is_well_known(name); }));
    const auto is_safetensors = [](const std::string& name) {
      return format_of_file_name(name) == Format::kSafetensors;
    };
    for (const std::string_view whole : kWellKnownNames) {
      const auto is_shard = [&](const std::string& name) { return unsharded_name(name) == whole; };
      Names shards = names_where(loose, is_shard);
      if (shards.empty()) continue;
      Names others = names_where(loose, [&](const std::string& name) {
        return is_safetensors(shards.front()) && is_safetensors(name) && !is_shard(name) &&
               !is_side_file(name) && unsharded_name(name) != kConsolidatedName;
      });
      add({EntryKind::kLooseFiles, std::move(shards), std::move(others), true});
      return;
    }

    const bool only_side_files = std::ranges::all_of(loose, is_side_file);
    const auto is_main = [&](const std::string& name) {
      return !is_variant(name) && (only_side_files || !is_side_file(name));
    };
    const Names main = names_where(loose, is_main);
    if (Names names = names_where(main, is_safetensors); !names.empty()) {
      const bool is_consolidated = names == Names{std::string(kConsolidatedName)};
      Names others = names_where(
          loose, [&](const std::string& name) { return is_safetensors(name) && !is_main(name); });
      add({EntryKind::kLooseFiles, std::move(names), std::move(others), is_consolidated});
    } else if (numbered_sets(main).size() == 1) {
      add({EntryKind::kLooseFiles, main});
    }
  }

  std::map<std::string, std::string, std::less<>> real_names_;
  Names indexes_;
  Names weights_;
  std::set<std::string> unsharded_;
  std::vector<EntryPoint> entries_;
};

bool has_dcp_data(const Folder& folder) {
  return std::ranges::any_of(folder.files(),
                             [](const auto& file) { return file.first.ends_with(kDcpDataSuffix); });
}

/// The file that config.json tells transformers to open. Empty if it names none.
std::string configured_weights(const Folder& folder, const IoContext& io) {
  constexpr std::string_view kKey = "transformers_weights";
  const Location config = folder.location().child(kConfigName);
  std::string name;
  try {
    const std::string text = read_bytes(*config.store, {config.key}, limits::kJsonBytes, io).bytes;
    if (text.find(kKey) == std::string::npos) return "";
    scan_json(without_python_numbers(text), [&](const JsonEvent& event) {
      if (event.path.size() == 1 && event.path[0] == kKey) name = event.text;
    });
  } catch (const Error& error) {
    // A configuration that cannot be read does not hide the weights.
    if (error.kind() == ErrorKind::kCancelled || error.kind() == ErrorKind::kUnavailable) throw;
    return "";
  }
  return is_weights_or_index(name) && folder.find({name}, kConfigName, io).front() ? name : "";
}

Names well_known_names(std::string_view variant) {
  Names names;
  if (variant.empty()) names.emplace_back(kDcpMetadataName);
  for (const std::string_view name : kWellKnownNames) {
    std::string& added = names.emplace_back(name);
    if (!variant.empty()) added.insert(added.rfind('.'), fmt::format(".{}", variant));
  }
  return names;
}

}  // namespace

Folder list_checkpoint_folder(const Location& location, std::string_view variant,
                              const IoContext& io) {
  Names names = well_known_names(variant);
  names.emplace_back(kConfigName);
  names.emplace_back(kUnfinishedMarker);
  return {location, io, names};
}

std::vector<EntryPoint> entry_points(const Folder& folder, std::string_view variant,
                                     const IoContext& io) {
  Chooser chooser(folder, variant);
  if (variant.empty() && folder.files().contains(kConfigName) &&
      (chooser.has_choice() || !folder.is_listed())) {
    if (const std::string name = configured_weights(folder, io); !name.empty()) {
      EntryPoint entry = chooser.entry_for(name);
      entry.is_well_known = true;
      return {entry};
    }
  }
  std::vector<EntryPoint> entries = std::move(chooser).choose();
  // Metadata whose data files are all gone is a leftover, and hides nothing.
  if (variant.empty() && folder.files().contains(kDcpMetadataName) &&
      (entries.empty() || !folder.is_listed() || has_dcp_data(folder))) {
    entries.insert(entries.begin(), {EntryKind::kDcp, {std::string(kDcpMetadataName)}, {}, true});
  }
  return entries;
}

EntryPoint entry_point_of_index(const Folder& folder, const std::string& name) {
  EntryPoint entry = Chooser(folder, "").entry_for(name);
  entry.kind = EntryKind::kIndex;
  return entry;
}

void fail_no_checkpoint(const Folder& folder, std::string_view variant) {
  folder.throw_if_listing_was_denied();
  const std::string url = folder.location().url();
  if (!folder.is_listed()) {
    fail(ErrorKind::kNotFound,
         "{}: no checkpoint found. This store cannot list, and has none of {}; give the URL of "
         "the file or index itself",
         url, join(well_known_names(variant), ", "));
  }
  Names candidates;
  for (const auto& [name, object] : folder.files()) {
    if (is_weights_or_index(name)) candidates.push_back(name);
  }
  const auto is_wanted = [&](const std::string& name) {
    return variant.empty() || without_variant(name, variant);
  };
  if (!variant.empty() && std::ranges::none_of(candidates, is_wanted) &&
      (!candidates.empty() || folder.files().contains(kDcpMetadataName))) {
    fail(ErrorKind::kNotFound, "{}: has no weights of the variant '{}', only {}", url,
         printable(variant), candidates.empty() ? "a DCP checkpoint" : some_of(candidates));
  }
  if (folder.files().contains(kDcpRankMetadataName)) {
    fail(ErrorKind::kInvalidData,
         "{}: was saved with use_collectives=False, so each rank has metadata of its own; load it "
         "with torch's reader on the same ranks, and save it with collectives",
         url);
  }
  if (has_dcp_data(folder)) {
    fail(ErrorKind::kNotFound,
         "{}: has DCP data files but no {}; either its save never finished, or a copy left out "
         "that hidden file",
         url, kDcpMetadataName);
  }
  if (!candidates.empty()) {
    fail(ErrorKind::kUsage,
         "{}: holds several torch.save files ({}). If they are separate checkpoints, give the URL "
         "of one; if ranks saved them, each holds only a part, and their own code must join them",
         url, some_of(names_where(candidates, is_wanted)));
  }
  if (!folder.subfolders().empty()) {
    fail(ErrorKind::kNotFound, "{}: no checkpoint here; is it in one of the folders {}?", url,
         some_of(folder.subfolders()));
  }
  if (folder.files().empty()) {
    fail(ErrorKind::kNotFound, "{}: no such file, and no folder with files in it",
         url.substr(0, url.size() - (url.ends_with('/') ? 1 : 0)));
  }
  fail(ErrorKind::kNotFound, "{}: holds no safetensors, DCP or torch.save checkpoint", url);
}

}  // namespace headrace
