#include "tensor/checkpoint_series.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/random.h"
#include "store/operations.h"
#include "tensor/formats/folder.h"
#include "tensor/formats/limits.h"

namespace headrace {
namespace {

constexpr std::string_view kStepPrefix = "step-";
/// "STEP-ID" follows. The version is in the name, so a claim is never read, and one of a later
/// version proves nothing.
constexpr std::string_view kClaimPrefix = ".headrace-v1-step-";
constexpr std::string_view kClaimText =
    "Headrace saved this step, and may remove it. To keep the step for good, delete this file.\n";
constexpr size_t kSaveIdLength = 16;
/// Beyond those that are kept.
constexpr int64_t kKnownSteps = 32;
constexpr int kSeriesThreads = 32;
/// Each may hold a step's metadata.
constexpr int kInspectingThreads = 4;

/// Only the spelling that `folder_of` gives counts, so that a step has one folder.
std::optional<int64_t> parse_step(std::string_view text) {
  int64_t step = -1;
  std::from_chars(text.data(), text.data() + text.size(), step);
  if (step < 0 || std::to_string(step) != text) return std::nullopt;
  return step;
}

/// Empty unless `name` is that of a data file: "__RANK_" then the id, a token and the suffix.
std::string save_id_in(std::string_view name) {
  const size_t start = name.find('_', 2) + 1;
  const bool fits = name.starts_with("__") && name.ends_with(kDcpDataSuffix) &&
                    name.find('/') == std::string_view::npos &&
                    name.size() == start + 2 * kSaveIdLength + kDcpDataSuffix.size();
  return std::string(fits ? name.substr(start, kSaveIdLength) : "");
}

void abort_uploads_of(Store& store, const std::string& prefix,
                      const std::set<std::string>& save_ids, const IoContext& io) {
  const auto is_theirs = [&](std::string_view name) {
    return name == kDcpMetadataName || save_ids.contains(save_id_in(name));
  };
  try {
    store.abort_uploads(prefix, is_theirs, io);
  } catch (const Error& error) {
    // Listing uploads takes a permission of its own, and not every store can.
    if (error.kind() == ErrorKind::kCancelled || error.kind() == ErrorKind::kUnavailable) throw;
    log_at(LogLevel::kInfo, "unfinished uploads are left to the bucket's lifecycle rules: {}",
           error.what());
  }
}

/// So that they wait for the store once.
void side_by_side(const std::function<void()>& first, const std::function<void()>& second) {
  parallel_for(2, 2, [&](size_t i) { (i == 0 ? first : second)(); });
}

/// Cleaning up is no reason to fail a save.
template <typename Body>
void try_to_clear(const Location& place, const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kCancelled) throw;
    log_at(LogLevel::kWarning, "{}: old files stay until a later save can remove them: {}",
           place.url(), error.what());
  }
}

}  // namespace

struct CheckpointSeries::Listing {
  std::set<int64_t> folders;
  std::map<int64_t, SaveIds> claims;
};

struct CheckpointSeries::StepFolder {
  Location location;
  std::map<std::string, uint64_t, std::less<>> sizes;
  bool has_metadata = false;
  std::shared_ptr<const DcpFileEnds> named;  ///< Null if the metadata is absent or unreadable.
  std::string damage;                        ///< Why a folder with metadata is not complete.

  bool is_complete() const { return has_metadata && damage.empty(); }

  /// The ids in the checkpoint's data files. Unreadable metadata may name any in the folder.
  SaveIds ids_in_use() const {
    SaveIds ids;
    if (named) {
      for (const auto& [name, end] : *named) ids.insert(save_id_in(name));
    } else if (has_metadata) {
      for (const auto& [name, size] : sizes) {
        if (name.ends_with(kDcpDataSuffix)) ids.insert(save_id_in(name));
      }
    }
    return ids;
  }

  bool was_saved_by(const SaveIds& ids) const {
    const SaveIds used = ids_in_use();
    return !used.empty() && std::ranges::includes(ids, used);
  }
};

CheckpointSeries::CheckpointSeries(Location root, std::optional<int64_t> keep)
    : root_(std::move(root)), keep_(keep) {
  if (keep && *keep < 1) {
    fail(ErrorKind::kUsage, "{}: keep is {}, but at least one checkpoint must be kept", root_.url(),
         *keep);
  }
}

Location CheckpointSeries::folder_of(int64_t step) const {
  if (step < 0) fail(ErrorKind::kUsage, "{}: a step is 0 or more, not {}", root_.url(), step);
  return root_.child(fmt::format("{}{}", kStepPrefix, step));
}

Location CheckpointSeries::claim_of(int64_t step, std::string_view save_id) const {
  return root_.child(fmt::format("{}{}-{}", kClaimPrefix, step, save_id));
}

CheckpointSeries::Listing CheckpointSeries::list(const IoContext& io) const {
  const std::string prefix = root_.folder();
  const ListPage page = list_all(*root_.store, {.prefix = prefix, .recursive = false}, io);
  Listing listing;
  for (const std::string& key : page.folders) {
    if (!key.starts_with(prefix + std::string(kStepPrefix))) continue;
    const size_t start = prefix.size() + kStepPrefix.size();
    if (const auto step = parse_step(key.substr(start, key.size() - start - 1))) {
      listing.folders.insert(*step);
    }
  }
  for (const ObjectInfo& object : page.objects) {
    if (!object.key.starts_with(prefix + std::string(kClaimPrefix))) continue;
    const std::string rest = object.key.substr(prefix.size() + kClaimPrefix.size());
    const size_t dash = rest.find('-');
    const auto step = parse_step(rest.substr(0, dash));
    if (step && dash != std::string::npos && rest.size() == dash + 1 + kSaveIdLength) {
      listing.claims[*step].insert(rest.substr(dash + 1));
    }
  }
  return listing;
}

std::shared_ptr<const DcpFileEnds> CheckpointSeries::files_named_by(int64_t step,
                                                                    const ObjectInfo& metadata,
                                                                    const IoContext& io) {
  if (!metadata.version.empty()) {
    const std::lock_guard lock(mutex_);
    const auto known = known_.find(step);
    if (known != known_.end() && known->second.version == metadata.version) {
      return known->second.files;
    }
  }
  const ReadResult read = read_bytes(*root_.store, {metadata.key, 0, {}, metadata.version},
                                     limits::kDcpMetadataBytes, io);
  auto files = std::make_shared<const DcpFileEnds>(check_dcp_metadata(read.bytes));
  const std::lock_guard lock(mutex_);
  known_[step] = {metadata.version, files};
  if (std::ssize(known_) - kKnownSteps > keep_.value_or(0)) known_.erase(known_.begin());
  return files;
}

void CheckpointSeries::forget(int64_t step) {
  const std::lock_guard lock(mutex_);
  known_.erase(step);
}

CheckpointSeries::StepFolder CheckpointSeries::inspect(int64_t step, const IoContext& io) {
  StepFolder folder{folder_of(step)};
  const std::string prefix = folder.location.folder();
  std::optional<ObjectInfo> metadata;
  ListPage page;
  side_by_side([&] { metadata = root_.store->stat(prefix + std::string(kDcpMetadataName), io); },
               [&] { page = list_all(*root_.store, {.prefix = prefix, .recursive = false}, io); });
  for (const ObjectInfo& file : page.objects) {
    folder.sizes[file.key.substr(prefix.size())] = file.size;
  }
  if (!metadata) {
    forget(step);
    return folder;
  }
  folder.has_metadata = true;
  try {
    folder.named = files_named_by(step, *metadata, io);
  } catch (const Error& error) {
    // The job that saves has removed or replaced it meanwhile.
    if (error.kind() == ErrorKind::kNotFound || error.kind() == ErrorKind::kChanged) {
      if (const auto now = root_.store->stat(metadata->key, io);
          !now || now->version != metadata->version) {
        return inspect(step, io);
      }
    }
    if (error.kind() != ErrorKind::kInvalidData) throw;
    folder.damage = fmt::format("its metadata cannot be read ({})", error.what());
    return folder;
  }
  for (const auto& [name, end] : *folder.named) {
    const auto listed = folder.sizes.find(name);
    if (listed != folder.sizes.end() && listed->second >= end) continue;
    // It may lie in a sub-folder, or be newer than the listing.
    const auto file = root_.store->stat(folder.location.child(name).key, io);
    if (file && file->size >= end) continue;
    folder.damage = name + " is missing or cut off";
    break;
  }
  return folder;
}

bool CheckpointSeries::is_complete(int64_t step, const IoContext& io) {
  const StepFolder folder = inspect(step, io);
  if (!folder.damage.empty()) {
    log_at(LogLevel::kWarning, "{}: is passed over, since {}", folder.location.url(),
           folder.damage);
  }
  return folder.is_complete();
}

std::vector<int64_t> CheckpointSeries::steps(const IoContext& io) {
  const Listing listing = list(io);
  std::vector<int64_t> steps(listing.folders.begin(), listing.folders.end());
  parallel_for(steps.size(), kInspectingThreads, [&](size_t i) {
    if (!is_complete(steps[i], io)) steps[i] = -1;
  });
  std::erase(steps, -1);
  return steps;
}

std::optional<int64_t> CheckpointSeries::latest(const IoContext& io) {
  const Listing listing = list(io);
  const auto found = std::find_if(listing.folders.rbegin(), listing.folders.rend(),
                                  [&](int64_t step) { return is_complete(step, io); });
  if (found != listing.folders.rend()) return *found;
  // A job that keeps one checkpoint may have moved on to a step that the listing lacks.
  if (listing.folders.empty() || list(io).folders == listing.folders) return std::nullopt;
  return latest(io);
}

std::vector<int64_t> CheckpointSeries::unsettled_steps(const Listing& listing,
                                                       const IoContext& io) const {
  std::vector<int64_t> steps;
  steps.reserve(listing.claims.size());
  for (const auto& [step, ids] : listing.claims) steps.push_back(step);
  parallel_for(steps.size(), kSeriesThreads, [&](size_t i) {
    if (listing.claims.at(steps[i]).size() == 1 &&
        root_.store->stat(folder_of(steps[i]).child(kDcpMetadataName).key, io)) {
      steps[i] = -1;
    }
  });
  std::erase(steps, -1);
  return steps;
}

CheckpointSeries::SaveIds CheckpointSeries::clear_unused(const StepFolder& folder, SaveIds ids,
                                                         const IoContext& io) const {
  for (const std::string& id : folder.ids_in_use()) ids.erase(id);
  if (ids.empty()) return ids;
  Store& store = *root_.store;
  const std::string prefix = folder.location.folder();
  std::vector<std::string> keys;
  for (const auto& [name, size] : folder.sizes) {
    if (ids.contains(save_id_in(name))) keys.push_back(prefix + name);
  }
  const auto remove = [&](size_t i) { store.remove(keys[i], io); };
  side_by_side([&] { abort_uploads_of(store, prefix, ids, io); },
               [&] { parallel_for(keys.size(), kSeriesThreads, remove); });
  if (!folder.has_metadata) store.remove_empty_folder(prefix);
  return ids;
}

SaveOptions CheckpointSeries::begin(int64_t step, SaveOptions options, const IoContext& io) {
  StepFolder folder;
  Listing listing;
  side_by_side([&] { folder = inspect(step, io); }, [&] { listing = list(io); });
  if (folder.has_metadata) {
    const auto claimed = listing.claims.find(step);
    if (claimed == listing.claims.end() || !folder.was_saved_by(claimed->second)) {
      fail(ErrorKind::kChanged,
           "{}: holds a checkpoint that was saved in another way; move it, or save another step",
           folder.location.url());
    }
    if (folder.is_complete() && !options.overwrite) {
      fail(ErrorKind::kChanged, "{}: this step has been saved; to replace it, set overwrite",
           folder.location.url());
    }
  }
  {
    // A step whose one save was seen to finish has nothing to clear.
    const std::lock_guard lock(mutex_);
    std::erase_if(listing.claims, [&](const auto& claim) {
      return claim.second.size() == 1 && known_.contains(claim.first);
    });
  }
  // The claims stay until `finish`, in case a rank of the failed job is still writing.
  for (const int64_t earlier : unsettled_steps(listing, io)) {
    if (earlier > step) break;
    try_to_clear(folder_of(earlier),
                 [&] { clear_unused(inspect(earlier, io), listing.claims.at(earlier), io); });
  }
  options.overwrite = folder.has_metadata;
  options.save_id = random_token();
  write_bytes(*root_.store, claim_of(step, options.save_id).key, bytes_of(kClaimText),
              {.sync = options.sync, .verify = options.verify}, io);
  return options;
}

void CheckpointSeries::remove_old(const StepFolder& saved, int64_t step, const Listing& listing,
                                  const IoContext& io) {
  std::vector<int64_t> steps;
  if (keep_) {
    for (const auto& [claimed, ids] : listing.claims) steps.push_back(claimed);
  } else {
    steps = unsettled_steps(listing, io);
  }
  std::ranges::reverse(steps);
  std::vector<std::optional<StepFolder>> folders(steps.size());
  parallel_for(steps.size(), kInspectingThreads, [&](size_t i) {
    try_to_clear(folder_of(steps[i]),
                 [&] { folders[i] = steps[i] == step ? saved : inspect(steps[i], io); });
  });
  int64_t later_complete = 0;
  for (size_t i = 0; i < steps.size(); ++i) {
    std::optional<StepFolder>& inspected = folders[i];
    if (!inspected) continue;
    StepFolder& folder = *inspected;
    try_to_clear(folder.location, [&] {
      const SaveIds& ids = listing.claims.at(steps[i]);
      const bool is_own = folder.was_saved_by(ids);
      if (is_own && keep_ && later_complete >= *keep_ && steps[i] != step) {
        // From here on it is invisible, and the rest counts as a failed save's.
        root_.store->remove(folder.location.child(kDcpMetadataName).key, io);
        folder.has_metadata = false;
        folder.named = nullptr;
        forget(steps[i]);
      } else {
        later_complete += is_own && folder.is_complete() ? 1 : 0;
        if (steps[i] > step) return;  // Its save may be running.
      }
      for (const std::string& id : clear_unused(folder, ids, io)) {
        root_.store->remove(claim_of(steps[i], id).key, io);
      }
    });
  }
}

void CheckpointSeries::finish(int64_t step, const IoContext& io) {
  StepFolder saved;
  Listing listing;
  side_by_side([&] { saved = inspect(step, io); },
               [&] { try_to_clear(root_, [&] { listing = list(io); }); });
  if (!saved.is_complete()) {
    fail(ErrorKind::kUnavailable,
         "{}: the save is not complete, since {}; do all ranks, and no other job, save to this "
         "folder?",
         saved.location.url(), saved.has_metadata ? saved.damage : "its metadata is missing");
  }
  try_to_clear(root_, [&] {
    remove_old(saved, step, listing, io);
    // Only a local claim passes through a temporary file.
    if (!root_.store->capabilities().remote) {
      root_.store->abort_uploads(
          root_.folder(), [](std::string_view name) { return name.starts_with(kClaimPrefix); }, io);
    }
  });
}

}  // namespace headrace
