#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "image/dataset.h"
#include "image/transform.h"

namespace headrace::image {

enum class OnError {
  kRaise,
  kReplace,  ///< Another sample stands in for one that is missing, refused or corrupt.
};

struct LoaderOptions {
  int batch_size = 32;  ///< For each rank.
  Transform transform;
  bool shuffle = true;
  uint64_t seed = 0;
  int rank = 0;
  int world_size = 1;
  /// Drop the samples that do not fill a batch on every rank. Otherwise the last batch is short,
  /// equally so on all ranks, which pads some of them with one row.
  bool drop_last = false;
  int threads = 0;  ///< For decoding; 0 is one for each usable core.
  OnError on_error = OnError::kRaise;
  uint64_t max_errors = 100;  ///< Replacements in one epoch, past which the rank fails.
  /// For encoded images and unfinished batches together. Two batches, and one image or one window
  /// of shard blocks, are held whatever it says.
  uint64_t memory_budget = 512 * kMiB;
  int max_in_flight = 512;  ///< Requests; the loader uses as many as it needs to hide latency.
  /// Shards only: how many bytes of neighbouring blocks are shuffled together. If it is not given,
  /// 64 MiB are, and shards that are sorted by class are read so as to mix the classes.
  std::optional<uint64_t> shuffle_window;

  /// One for each sample, or for each dataset of a mix. An epoch then draws as many samples as
  /// there are, each about as often as its share of the weights says.
  std::vector<double> weights;
  /// Each sample of an epoch comes this many times in a row, augmented anew.
  int repeats = 1;
  /// If not 0, `start_epoch` is given each epoch's indices. At 1 they are those of the whole job.
  /// Above, they are one of that many ranks' own, and `world_size` is 1.
  int sampler_ranks = 0;

  /// A local folder that keeps encoded images for later epochs, other ranks and other jobs.
  std::string cache;
  std::optional<uint64_t> cache_size;

  /// Gives the memory for each batch's images, in place of the loader's pool. It is called from
  /// `start_epoch` and `next`, a few batches ahead.
  std::function<std::shared_ptr<std::byte>(size_t bytes)> allocate;
};

/// The caller owns all of it.
struct Batch {
  /// `size()` images, each of `Transform::image_bytes()`, or one array for each of
  /// `Transform::parts()`. The memory returns to the loader's pool when its last owner lets go.
  std::shared_ptr<std::byte> images;
  std::vector<int64_t> labels;    ///< `Labels::stride()` words for each row.
  std::vector<int64_t> indices;   ///< Into the dataset, or into those of a mix laid end to end.
  std::vector<uint8_t> valid;     ///< 0 for a row that only pads this rank.
  std::vector<uint8_t> replaced;  ///< 1 where `indices` names a stand-in for a bad sample.
  std::vector<Fields> fields;     ///< For each row, unless the dataset has none.

  size_t size() const { return indices.size(); }
};

/// A part of an epoch that ran on one number of ranks.
struct Stage {
  int world_size = 1;
  uint64_t end = 0;  ///< The position at which it stopped.
};

/// Where a job is. It is the same on all ranks after the same number of steps.
struct LoaderState {
  static constexpr int kVersion = 2;

  uint64_t fingerprint = 0;
  uint64_t seed = 0;
  bool shuffle = true;
  uint64_t epoch = 0;
  uint64_t position = 0;  ///< Samples of this epoch that all ranks together have been given.
  /// The order of blocks, unlike that of single samples, also depends on these three.
  int world_size = 1;
  std::optional<uint64_t> shuffle_window;
  std::vector<Stage> earlier;
  uint64_t sampling = 0;  ///< A hash of weights, repeats and the use of a sampler; 0 without them.
  uint64_t sampler_order = 0;  ///< In mid-epoch, a hash of what the sampler gave.
};

/// Totals since the loader was made.
struct LoaderStats {
  uint64_t batches = 0;
  uint64_t samples = 0;  ///< Padding left out.
  uint64_t replaced = 0;
  uint64_t bytes_read = 0;
  uint64_t requests = 0;
  uint64_t retries = 0;
  uint64_t hedges = 0;
  uint64_t peak_in_flight = 0;
  /// Reads that the cache served, which count as neither requests nor bytes, and that it could not.
  uint64_t cache_hits = 0;
  uint64_t cache_misses = 0;

  // The decoding threads' time, summed over them, is split three ways.
  double decode_seconds = 0;
  double fetch_wait_seconds = 0;     ///< Idle, since the next images had not arrived.
  double consumer_wait_seconds = 0;  ///< Idle, since finished batches had not been taken.
  /// The consumer's time inside `next`.
  double batch_wait_seconds = 0;

  /// "fetch", "decode" or "consumer": the stage that held the others up.
  std::string_view bottleneck() const;
};

/// Fetches, decodes and batches one rank's share of a dataset. Order and augmentation depend only
/// on seed and epoch. One thread at a time may use it.
class Loader {
 public:
  /// Throws kUsage for bad options. Nothing is read until an epoch starts.
  Loader(const std::shared_ptr<const Dataset>& dataset, LoaderOptions options);
  /// A mix of datasets whose labels and fields agree.
  Loader(std::vector<std::shared_ptr<const Dataset>> datasets, LoaderOptions options);
  ~Loader();

  /// Gives up the epoch that was last started, and returns the one that `start_epoch` will start.
  ///
  /// An unfinished epoch loses its rest. But one that was only looked at is taken up from where it
  /// was started, so that this rank stays in step with those that did not look. A look takes no
  /// batch or, in a job of several ranks, one; from the fourth in a row, that is a loop.
  uint64_t leave_epoch();
  /// Leaves the last epoch, and starts reading at `state()`. Nothing is read ahead for the epoch
  /// after. `sampler_indices` are those of the whole epoch, if there is a sampler.
  void start_epoch(std::vector<int64_t> sampler_indices = {});
  /// The next batch of the started epoch, or nothing at its end. A failure is thrown in its
  /// batch's turn and stops the reading; `start_epoch` then takes up at that batch.
  std::optional<Batch> next(const std::stop_token& stop = {});
  /// As `next`, but only waits: true once `next` would return at once.
  bool wait(double seconds);
  /// Ends the threads and requests of the started epoch, leaving `state()` as it is.
  void stop();

  /// Makes `start_epoch` start that epoch, or go on with it if it was restored or stopped.
  void set_epoch(uint64_t epoch);

  /// The batches in a whole epoch, which is the same number on every rank.
  uint64_t steps_per_epoch(std::optional<uint64_t> sampler_length = std::nullopt) const;
  LoaderState state() const;
  /// Throws kChanged if the dataset differs, and kUsage if the order would. A loader without a
  /// `shuffle_window` takes the state's.
  void restore(const LoaderState& state);

  LoaderStats stats() const;
  /// Why samples were replaced: the first hundred messages.
  std::vector<std::string> errors() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace headrace::image
