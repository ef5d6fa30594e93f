#include "image/loader.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/parallel.h"
#include "base/per_process.h"
#include "base/units.h"
#include "image/pipeline/epoch.h"
#include "image/sources/shards.h"

namespace headrace::image {
namespace {

constexpr size_t kMaxKeptErrors = 100;

void check_range(const char* name, int value, int lowest, int highest) {
  if (value >= lowest && value <= highest) return;
  fail(ErrorKind::kUsage, "{} is {}; give {} to {}", name, value, lowest, highest);
}

LoaderOptions checked(LoaderOptions options, const Dataset& dataset) {
  constexpr int kHuge = 1 << 20;
  options.transform.validate();
  check_range("batch_size", options.batch_size, 1, kHuge);
  check_range("world_size", options.world_size, 1, kHuge);
  check_range("rank", options.rank, 0, options.world_size - 1);
  if (options.threads == 0) options.threads = available_cores();
  check_range("threads", options.threads, 1, 4096);
  check_range("max_in_flight", options.max_in_flight, 1, 16384);
  if (EpochShare(dataset.size(), options, 0, 0).rows == 0) {
    fail(ErrorKind::kUsage,
         "{} images do not fill one batch of {} on {} ranks; lower batch_size or unset drop_last",
         format_count(dataset.size()), options.batch_size, options.world_size);
  }
  return options;
}

}  // namespace

std::string_view LoaderStats::bottleneck() const {
  // Any idle time means that decoding could go faster, but some is only the start of an epoch.
  constexpr double kNoticeable = 0.1;
  const double total = decode_seconds + fetch_wait_seconds + consumer_wait_seconds;
  if (std::max(fetch_wait_seconds, consumer_wait_seconds) <= kNoticeable * total) return "decode";
  return fetch_wait_seconds > consumer_wait_seconds ? "fetch" : "consumer";
}

struct Loader::Impl {
  Impl(std::shared_ptr<const Dataset> dataset, const LoaderOptions& options)
      : workshop(std::make_unique<Workshop>(std::move(dataset), options)) {}
  ~Impl() { abandon_if_forked(); }

  const LoaderOptions& options() const { return workshop->options; }
  const Dataset& dataset() const { return *workshop->dataset; }
  bool has_shards() const { return dynamic_cast<const ShardDataset*>(&dataset()) != nullptr; }

  /// A forked child has the parent's pipeline without its threads, and must not even free it.
  void abandon_if_forked() {
    if (generation == fork_generation()) return;
    generation = fork_generation();
    interrupted = running != nullptr;
    [[maybe_unused]] const Epoch* lost_epoch = running.release();
    const Workshop* lost = workshop.release();
    workshop = std::make_unique<Workshop>(lost->dataset, lost->options);
  }

  void start() {
    const EpochShare share(dataset().size(), options(), epoch, position);
    if (share.rows == 0) return end_epoch();
    running = std::make_unique<Epoch>(*workshop, share);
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
  }

  void end_epoch() {
    running.reset();
    ++epoch;
    position = 0;
    replaced_in_epoch = 0;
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
    if (replaced_in_epoch + reasons.size() > options().max_errors) {
      fail(ErrorKind::kInvalidData,
           "more than {} bad samples in this epoch; mend them or raise max_errors. The latest: {}",
           options().max_errors, reasons.back());
    }
    replaced_in_epoch += reasons.size();
    for (const std::string& reason : reasons) {
      if (errors.size() < kMaxKeptErrors) errors.push_back(reason);
    }
    ++stats.batches;
    stats.samples += std::ranges::count(finished.batch.valid, 1);
    stats.replaced += reasons.size();
  }

  uint64_t generation = fork_generation();
  std::unique_ptr<Workshop> workshop;
  std::unique_ptr<Epoch> running;
  bool interrupted = false;  ///< By a fork.
  uint64_t epoch = 0;
  uint64_t position = 0;
  uint64_t replaced_in_epoch = 0;
  LoaderStats stats;
  std::vector<std::string> errors;
};

Loader::Loader(const std::shared_ptr<const Dataset>& dataset, const LoaderOptions& options)
    : impl_(std::make_unique<Impl>(dataset, checked(options, *dataset))) {}

Loader::~Loader() = default;

void Loader::start_epoch() {
  impl_->abandon_if_forked();
  if (impl_->running || std::exchange(impl_->interrupted, false)) impl_->end_epoch();
  impl_->start();
}

bool Loader::wait(double seconds) { return !impl_->is_running() || impl_->wait(seconds, {}); }

std::optional<Batch> Loader::next(const std::stop_token& stop) {
  if (!impl_->is_running()) return std::nullopt;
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
  impl_->position += finished.batch.size() * epoch.share().world_size;
  if (epoch.rows_taken() == epoch.share().rows) impl_->end_epoch();
  return std::move(finished.batch);
}

void Loader::stop() { impl_->stop(); }

uint64_t Loader::steps_per_epoch() const {
  return ceil_div<uint64_t>(EpochShare(impl_->dataset().size(), impl_->options(), 0, 0).rows,
                            impl_->options().batch_size);
}

LoaderState Loader::state() const {
  const LoaderOptions& options = impl_->options();
  return {impl_->dataset().fingerprint(),
          options.seed,
          options.shuffle,
          impl_->epoch,
          impl_->position,
          options.world_size,
          options.shuffle_window};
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
  if (state.position >= impl_->dataset().size()) {
    fail(ErrorKind::kUsage, "the state's position, {}, is past the end of the dataset",
         state.position);
  }
  const bool same_deal = state.world_size == own.world_size &&
                         state.shuffle_window == own.shuffle_window &&
                         state.position % own.world_size == 0;
  if (impl_->has_shards() && state.position > 0 && !same_deal) {
    fail(ErrorKind::kUsage,
         "in mid-epoch, shards resume only with the saved world_size={} and shuffle_window={}; "
         "pass those, or start the next epoch",
         state.world_size, state.shuffle_window);
  }
  impl_->stop();
  impl_->epoch = state.epoch;
  impl_->position = state.position;
  impl_->replaced_in_epoch = 0;
}

LoaderStats Loader::stats() const {
  const Workshop& workshop = *impl_->workshop;
  LoaderStats stats = impl_->stats;
  stats.bytes_read = workshop.io.bytes_read;
  stats.requests = workshop.io.requests;
  stats.retries = workshop.io.retries;
  stats.hedges = workshop.io.hedges;
  stats.peak_in_flight = workshop.peak_in_flight;
  stats.decode_seconds = workshop.decode_seconds;
  stats.fetch_wait_seconds = workshop.fetch_wait_seconds;
  stats.consumer_wait_seconds = workshop.consumer_wait_seconds;
  return stats;
}

std::vector<std::string> Loader::errors() const { return impl_->errors; }

}  // namespace headrace::image
