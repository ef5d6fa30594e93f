#include "image/loader.h"

#include <algorithm>
#include <utility>

#include "base/cpu_quota.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/per_process.h"
#include "base/random.h"
#include "base/units.h"
#include "image/pipeline/epoch.h"

namespace headrace::image {
namespace {

constexpr size_t kMaxKeptErrors = 100;
constexpr int kMaxLooks = 3;
constexpr int kMaxCount = 1 << 20;

void check_range(const char* name, int value, int lowest, int highest) {
  if (value >= lowest && value <= highest) return;
  fail(ErrorKind::kUsage, "{} is {}; give {} to {}", name, value, lowest, highest);
}

std::unique_ptr<Workspace> make_workspace(Collection collection, LoaderOptions options) {
  options.transform.validate();
  check_range("batch_size", options.batch_size, 1, kMaxCount);
  check_range("world_size", options.world_size, 1, kMaxCount);
  check_range("rank", options.rank, 0, options.world_size - 1);
  if (options.threads == 0) options.threads = usable_cores();
  check_range("threads", options.threads, 1, 4096);
  check_range("max_in_flight", options.max_in_flight, 1, 16384);
  check_range("repeats", options.repeats, 1, kMaxCount);
  if (options.cache_size && options.cache.empty()) {
    fail(ErrorKind::kUsage, "cache_size is given but no cache; pass a local folder as cache");
  }
  if (options.cache.find("://") != std::string::npos) {
    fail(ErrorKind::kUsage, "cache is a URL; give the path of a local folder");
  }
  std::vector<double> weights = std::exchange(options.weights, {});
  auto sampling = std::make_shared<Sampling>(std::move(collection), std::move(weights), options);
  auto cache =
      options.cache.empty() ? nullptr : std::make_shared<Cache>(options.cache, options.cache_size);
  return std::make_unique<Workspace>(std::move(sampling), std::move(cache), options);
}

void check_fills_a_batch(uint64_t length, const LoaderOptions& options) {
  if (EpochShare(length, options, 0, 0).rows > 0) return;
  fail(ErrorKind::kUsage,
       "{} images do not fill one batch of {} on {} ranks; lower batch_size or unset drop_last",
       format_count(length), options.batch_size, options.world_size);
}

/// The stages before the one that `world_size` ranks run from `state` on.
std::vector<Stage> stages_before(const LoaderState& state, int world_size) {
  std::vector<Stage> stages = state.earlier;
  stages.push_back({state.world_size, state.position});
  uint64_t start = 0;
  for (const Stage& stage : stages) {
    if (stage.world_size < 1 || stage.world_size > kMaxCount || stage.end < start ||
        (stage.end - start) % stage.world_size != 0) {
      fail(ErrorKind::kUsage, "the state's position does not fit its world_size; was it edited?");
    }
    start = stage.end;
  }
  const uint64_t last_start = state.earlier.empty() ? 0 : state.earlier.back().end;
  if (state.world_size == world_size || state.position == last_start) stages.pop_back();
  return stages;
}

/// How far an epoch has come.
struct Progress {
  uint64_t epoch = 0;
  uint64_t position = 0;
  std::vector<Stage> earlier;
  uint64_t sampler_order = 0;
  uint64_t replaced = 0;
};

}  // namespace

std::string_view LoaderStats::bottleneck() const {
  // Any idle time means that decoding could go faster, but some is only the start of an epoch.
  constexpr double kNoticeable = 0.1;
  const double total = decode_seconds + fetch_wait_seconds + consumer_wait_seconds;
  if (std::max(fetch_wait_seconds, consumer_wait_seconds) <= kNoticeable * total) return "decode";
  return fetch_wait_seconds > consumer_wait_seconds ? "fetch" : "consumer";
}

struct Loader::Impl {
  explicit Impl(std::unique_ptr<Workspace> made) : workspace(std::move(made)) {
    if (!has_sampler()) check_fills_a_batch(length(), options());
  }
  ~Impl() { abandon_if_forked(); }

  const LoaderOptions& options() const { return workspace->options; }
  const Sampling& sampling() const { return *workspace->sampling; }
  const Collection& collection() const { return sampling().collection(); }
  bool has_sampler() const { return options().sampler_ranks > 0; }
  uint64_t length() const {
    return (sampler ? sampler->indices.size() : collection().size()) * options().repeats;
  }

  /// A forked child has the parent's pipeline without its threads, and must not even free it.
  void abandon_if_forked() {
    if (generation == fork_generation()) return;
    generation = fork_generation();
    interrupted = running != nullptr;
    [[maybe_unused]] const Epoch* lost_epoch = running.release();
    const Workspace* lost = workspace.release();
    workspace = std::make_unique<Workspace>(lost->sampling, lost->cache, lost->options);
  }

  void follow_sampler(std::vector<int64_t> indices) {
    sampler.emplace(std::move(indices), collection().size());
    check_fills_a_batch(length(), options());
    // Ranks that each have their own indices must still agree on the state.
    const int ranks = options().sampler_ranks;
    const uint64_t hash = ranks > 1 ? mix(ranks, length()) : sampler->hash;
    if (progress.position > 0 &&
        (progress.sampler_order != hash || progress.position >= length())) {
      fail(ErrorKind::kUsage,
           "the sampler gives another order for epoch {} than it did before; make it as it was "
           "made then, on as many ranks if it divides the samples, or start the next epoch",
           progress.epoch);
    }
    progress.sampler_order = hash;
  }

  void start() {
    const EpochShare share(length(), options(), progress.epoch, progress.position);
    if (share.rows == 0) return end_epoch();
    running = std::make_unique<Epoch>(*workspace, share, [this](FeedContext context) {
      if (!layout) {
        return make_sample_feed(sampling(), sampler ? &*sampler : nullptr, std::move(context));
      }
      return make_shard_feed(dynamic_cast<const ShardDataset&>(*collection().datasets().front()),
                             *layout, progress.earlier, std::move(context));
    });
  }

  /// Whether an epoch is under way, in this process from now on.
  bool is_running() {
    abandon_if_forked();
    if (std::exchange(interrupted, false)) start();
    return running != nullptr;
  }

  void stop() {
    abandon_if_forked();
    interrupted = false;
    running.reset();
    started_at.reset();
  }

  void end_epoch() {
    running.reset();
    progress = {.epoch = progress.epoch + 1};
  }

  /// Stops, and goes back to where the last iteration started, if that was only a look.
  bool undo_look() {
    const bool has_other_ranks = options().world_size > 1 || options().sampler_ranks > 1;
    if (!started_at || batches_asked > (has_other_ranks && looks < kMaxLooks ? 1 : 0)) return false;
    looks += static_cast<int>(batches_asked);
    Progress start = std::move(*started_at);
    stop();
    progress = std::move(start);
    return true;
  }

  bool wait(double seconds, const std::stop_token& stop) {
    const double start = monotonic_seconds();
    const bool ready = running->wait(seconds, stop);
    stats.batch_wait_seconds += monotonic_seconds() - start;
    return ready;
  }

  /// Throws if the batch failed or holds one replacement too many.
  void accept(const FinishedBatch& finished) {
    if (finished.error) std::rethrow_exception(finished.error);
    const std::vector<std::string>& reasons = finished.replacements;
    if (progress.replaced + reasons.size() > options().max_errors) {
      fail(ErrorKind::kInvalidData,
           "more than {} bad samples in this epoch; mend them or raise max_errors. The latest: {}",
           options().max_errors, reasons.back());
    }
    progress.replaced += reasons.size();
    for (const std::string& reason : reasons) {
      if (errors.size() < kMaxKeptErrors) errors.push_back(reason);
    }
    ++stats.batches;
    stats.samples += std::ranges::count(finished.batch.valid, 1);
    stats.replaced += reasons.size();
  }

  uint64_t generation = fork_generation();
  std::unique_ptr<Workspace> workspace;
  std::optional<uint64_t> shuffle_window = options().shuffle_window;
  std::optional<BlockLayout> layout =
      BlockLayout::choose(sampling(), options().shuffle, shuffle_window);
  std::optional<SamplerOrder> sampler;
  std::unique_ptr<Epoch> running;
  bool interrupted = false;  ///< By a fork.
  Progress progress;
  /// Whether `progress` comes from iterating, and not from `restore` or `stop`.
  bool iterated = false;
  std::optional<Progress> started_at;  ///< Of the last iteration, while it may yet be a look.
  uint64_t batches_asked = 0;
  int looks = 0;  ///< In a row.
  LoaderStats stats;
  std::vector<std::string> errors;
};

Loader::Loader(const std::shared_ptr<const Dataset>& dataset, LoaderOptions options)
    : Loader(std::vector{dataset}, std::move(options)) {}

Loader::Loader(std::vector<std::shared_ptr<const Dataset>> datasets, LoaderOptions options)
    : impl_(std::make_unique<Impl>(
          make_workspace(Collection(std::move(datasets)), std::move(options)))) {}

Loader::~Loader() = default;

uint64_t Loader::leave_epoch() {
  impl_->abandon_if_forked();
  if (!impl_->undo_look() && (impl_->running || impl_->interrupted)) impl_->end_epoch();
  impl_->stop();
  return impl_->progress.epoch;
}

void Loader::start_epoch(std::vector<int64_t> sampler_indices) {
  leave_epoch();
  if (impl_->has_sampler()) impl_->follow_sampler(std::move(sampler_indices));
  impl_->iterated = true;
  impl_->started_at = impl_->progress;
  impl_->batches_asked = 0;
  impl_->start();
}

bool Loader::wait(double seconds) { return !impl_->is_running() || impl_->wait(seconds, {}); }

std::optional<Batch> Loader::next(const std::stop_token& stop) {
  if (++impl_->batches_asked > 1) impl_->looks = 0;
  if (!impl_->is_running()) {
    impl_->started_at.reset();
    return std::nullopt;
  }
  constexpr double kLongWait = 3600;
  while (!impl_->wait(kLongWait, stop)) throw_if_stopped(stop);
  Epoch& epoch = *impl_->running;
  FinishedBatch finished = epoch.take();
  try {
    impl_->accept(finished);
  } catch (...) {
    impl_->stop();
    throw;
  }
  impl_->progress.position += finished.batch.size() * epoch.share().world_size;
  if (epoch.rows_taken() == epoch.share().rows) impl_->end_epoch();
  return std::move(finished.batch);
}

void Loader::stop() {
  impl_->stop();
  impl_->iterated = false;
}

void Loader::set_epoch(uint64_t epoch) {
  const bool goes_on = impl_->undo_look() || !impl_->iterated;
  stop();
  impl_->looks = 0;
  if (!goes_on || impl_->progress.epoch != epoch) impl_->progress = {.epoch = epoch};
}

uint64_t Loader::steps_per_epoch(std::optional<uint64_t> sampler_length) const {
  const LoaderOptions& options = impl_->options();
  const uint64_t length = sampler_length ? *sampler_length * options.repeats : impl_->length();
  return ceil_div<uint64_t>(EpochShare(length, options, 0, 0).rows, options.batch_size);
}

LoaderState Loader::state() const {
  const LoaderOptions& options = impl_->options();
  const Progress& progress = impl_->progress;
  return {impl_->collection().fingerprint(),
          options.seed,
          options.shuffle,
          progress.epoch,
          progress.position,
          options.world_size,
          impl_->shuffle_window,
          progress.earlier,
          impl_->sampling().fingerprint(),
          progress.position > 0 ? progress.sampler_order : 0};
}

void Loader::restore(const LoaderState& state) {
  const LoaderState own = this->state();
  if (state.fingerprint != own.fingerprint) {
    fail(ErrorKind::kChanged,
         "the dataset's names, sizes or labels have changed since the state was saved; load it "
         "from a manifest of that time, or start a new epoch without the state");
  }
  if (state.seed != own.seed || state.shuffle != own.shuffle) {
    fail(ErrorKind::kUsage, "the state was saved with seed={} and shuffle={}; pass the same",
         state.seed, state.shuffle);
  }
  if (state.sampling != own.sampling) {
    fail(ErrorKind::kUsage,
         "the state was saved with other weights, repeats or use of a sampler; pass the same, or "
         "start a new epoch with set_epoch");
  }
  if (!impl_->has_sampler() && state.position >= impl_->length()) {
    fail(ErrorKind::kUsage, "the state's position, {}, is past the end of the dataset",
         state.position);
  }
  const std::optional<uint64_t> given = impl_->options().shuffle_window;
  const std::optional<uint64_t> window = given ? given : state.shuffle_window;
  const auto layout = BlockLayout::choose(impl_->sampling(), own.shuffle, window);
  Progress progress{state.epoch, state.position, {}, state.sampler_order};
  if (layout && state.position > 0) {
    if (window != state.shuffle_window) {
      fail(ErrorKind::kUsage,
           "in mid-epoch, shards resume only with the saved shuffle_window; leave it out, or "
           "start the next epoch");
    }
    progress.earlier = stages_before(state, own.world_size);
  }
  stop();
  impl_->shuffle_window = window;
  impl_->layout = layout;
  impl_->progress = std::move(progress);
  impl_->looks = 0;
}

LoaderStats Loader::stats() const {
  const Workspace& workspace = *impl_->workspace;
  LoaderStats stats = impl_->stats;
  stats.bytes_read = workspace.io.bytes_read;
  stats.requests = workspace.io.requests;
  stats.retries = workspace.io.retries;
  stats.hedges = workspace.io.hedges;
  stats.peak_in_flight = workspace.peak_in_flight;
  if (workspace.cache) {
    stats.cache_hits = workspace.cache->hits();
    stats.cache_misses = workspace.cache->misses();
  }
  stats.decode_seconds = workspace.decode_seconds;
  stats.fetch_wait_seconds = workspace.fetch_wait_seconds;
  stats.consumer_wait_seconds = workspace.consumer_wait_seconds;
  return stats;
}

std::vector<std::string> Loader::errors() const { return impl_->errors; }

}  // namespace headrace::image
