#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "base/buffer.h"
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
  int threads = 0;  ///< For decoding; 0 is one for each available core.
  OnError on_error = OnError::kRaise;
  uint64_t max_errors = 100;  ///< Replacements in one epoch, past which the rank fails.
  /// For encoded images and unfinished batches together. Two batches, and one image or one window
  /// of shard blocks, are held whatever it says.
  uint64_t memory_budget = 512 * kMiB;
  int max_in_flight = 512;  ///< Requests; the loader uses as many as it needs to hide latency.
  /// Shards only: how many bytes of neighbouring blocks are shuffled together.
  uint64_t shuffle_window = 64 * kMiB;
};

/// The caller owns all of it.
struct Batch {
  /// `size()` images, each of `Transform::image_bytes()`; the buffer may be longer. It returns to
  /// the loader's pool when its last owner lets go.
  std::shared_ptr<Buffer> images;
  std::vector<int64_t> labels;
  std::vector<int64_t> indices;   ///< Into the dataset.
  std::vector<uint8_t> valid;     ///< 0 for a row that only pads this rank.
  std::vector<uint8_t> replaced;  ///< 1 where `indices` names a stand-in for a bad sample.

  size_t size() const { return indices.size(); }
};

/// Where a job is. It is the same on all ranks after the same number of steps.
struct LoaderState {
  static constexpr int kVersion = 1;

  uint64_t fingerprint = 0;
  uint64_t seed = 0;
  bool shuffle = true;
  uint64_t epoch = 0;
  uint64_t position = 0;  ///< Samples of this epoch that all ranks together have been given.
  /// The order of shards, unlike that of single objects, also depends on these two.
  int world_size = 1;
  uint64_t shuffle_window = 0;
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
/// on seed, epoch and sample index. One thread at a time may use it.
class Loader {
 public:
  /// Throws kUsage for bad options. Nothing is read until an epoch starts.
  Loader(const std::shared_ptr<const Dataset>& dataset, const LoaderOptions& options);
  ~Loader();

  /// Starts reading at `state()`. If the last epoch started was left unfinished, its rest is
  /// skipped. Nothing is read ahead for the epoch after.
  void start_epoch();
  /// The next batch of the started epoch, or nothing at its end. A failure is thrown in its
  /// batch's turn and stops the reading; `start_epoch` then takes up at that batch.
  std::optional<Batch> next(const std::stop_token& stop = {});
  /// As `next`, but only waits: true once `next` would return at once.
  bool wait(double seconds);
  /// Ends the threads and requests of the started epoch, leaving `state()` as it is.
  void stop();

  /// The batches in a whole epoch, which is the same number on every rank.
  uint64_t steps_per_epoch() const;
  LoaderState state() const;
  /// Throws kChanged if the dataset differs, and kUsage if the order would.
  void restore(const LoaderState& state);

  LoaderStats stats() const;
  /// Why samples were replaced: the first hundred messages.
  std::vector<std::string> errors() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace headrace::image
