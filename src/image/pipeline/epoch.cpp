#include "image/pipeline/epoch.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <future>

#include "base/error.h"
#include "base/parallel.h"
#include "base/random.h"
#include "image/codecs/codec.h"

namespace headrace::image {
namespace {

constexpr int kMaxSubstitutes = 16;

bool later(const Sample& a, const Sample& b) { return a.row > b.row; }

/// Enough to keep every thread busy while the consumer holds the line up, within half the budget.
uint64_t count_open_batches(const LoaderOptions& options, uint64_t batch_bytes) {
  const uint64_t wanted = 2 + ceil_div(2 * options.threads, options.batch_size);
  return std::clamp<uint64_t>(options.memory_budget / 2 / batch_bytes, 2, wanted);
}

uint64_t most_rows(const Sampling& sampling, const LoaderOptions& options) {
  if (options.sampler_ranks > 0) return options.batch_size;
  return std::min<uint64_t>(options.batch_size, sampling.collection().size() * options.repeats);
}

/// Faults of one sample, unlike an outage, are the same on every run.
bool is_replaceable(ErrorKind kind) {
  return kind != ErrorKind::kUnavailable && kind != ErrorKind::kCancelled;
}

}  // namespace

Workspace::Workspace(std::shared_ptr<const Sampling> sampling, std::shared_ptr<Cache> cache,
                     const LoaderOptions& options)
    : sampling(std::move(sampling)),
      cache(std::move(cache)),
      options(options),
      batch_bytes(options.transform.image_bytes() * most_rows(*this->sampling, options)),
      open_batches(count_open_batches(options, batch_bytes)),
      encoded_budget(options.memory_budget -
                     std::min(options.memory_budget, open_batches * batch_bytes)),
      batch_pool((open_batches + 2) * batch_bytes),
      encoded_pool(std::max(encoded_budget, 8 * kMiB)) {
  for (int i = 0; i < options.threads; ++i) decoders.emplace_back(options.transform);
}

Epoch::Epoch(Workspace& workspace, const EpochShare& share, const MakeFeed& make_feed)
    : workspace_(workspace), share_(share), batch_size_(workspace.options.batch_size) {
  while (open_.size() < workspace_.open_batches && rows_opened_ < share_.rows) {
    open_batch(empty_batch());
  }
  feed_ = make_feed({share_,
                     workspace_.options,
                     workspace_.encoded_budget,
                     workspace_.encoded_pool,
                     workspace_.cache.get(),
                     {stop_.get_token(), &workspace_.io},
                     workspace_.peak_in_flight,
                     [this](Sample sample) { deliver(std::move(sample)); }});
  try {
    std::vector<std::future<void>> prepared;
    prepared.reserve(workspace_.decoders.size());
    for (Decoder& decoder : workspace_.decoders) {
      const auto prepare = std::make_shared<std::packaged_task<void()>>(prepare_thread_for_codecs);
      prepared.push_back(prepare->get_future());
      workers_.push_back(start_thread([&, prepare](const std::stop_token& /*own*/) {
        (*prepare)();
        work(decoder);
      }));
    }
    for (std::future<void>& each : prepared) each.get();
  } catch (...) {
    halt();
    throw;
  }
}

Epoch::~Epoch() { halt(); }

void Epoch::halt() {
  stop_.request_stop();
  {
    const std::lock_guard wait_for_sleepers(mutex_);
  }
  work_ready_.notify_all();
}

/// The batch after those that are open. Only the consumer's thread opens batches.
Batch Epoch::empty_batch() const {
  const size_t rows = std::min(batch_size_, share_.rows - rows_opened_);
  const Dataset& dataset = *workspace_.sampling->collection().datasets().front();
  Batch batch{.labels = std::vector<int64_t>(rows * dataset.labels().stride()),
              .indices = std::vector<int64_t>(rows),
              .valid = std::vector<uint8_t>(rows),
              .replaced = std::vector<uint8_t>(rows),
              .fields = std::vector<Fields>(dataset.field_names().empty() ? 0 : rows)};
  if (workspace_.options.allocate) {
    batch.images = workspace_.options.allocate(workspace_.batch_bytes);
  } else {
    const std::shared_ptr<Buffer> buffer = workspace_.batch_pool.take(workspace_.batch_bytes);
    batch.images = {buffer, buffer->data()};
  }
  return batch;
}

void Epoch::open_batch(Batch batch) {
  const size_t rows = batch.size();
  open_.push_back({{std::move(batch)}, rows});
  rows_opened_ += rows;
}

void Epoch::deliver(Sample sample) {
  std::unique_lock lock(mutex_);
  const bool wanted = sample.row < rows_opened_;
  arrived_.push_back(std::move(sample));
  std::ranges::push_heap(arrived_, later);
  lock.unlock();
  if (wanted) work_ready_.notify_one();
}

std::optional<Sample> Epoch::claim(std::unique_lock<std::mutex>& lock) {
  const auto has_work = [this] { return !arrived_.empty() && arrived_.front().row < rows_opened_; };
  while (!has_work()) {
    if (stop_.stop_requested() || rows_claimed_ == share_.rows) return std::nullopt;
    const bool starved = rows_claimed_ < rows_opened_;
    if (starved) feed_->starved();
    const double start = monotonic_seconds();
    work_ready_.wait(lock);
    (starved ? workspace_.fetch_wait_seconds : workspace_.consumer_wait_seconds) +=
        monotonic_seconds() - start;
  }
  if (stop_.stop_requested()) return std::nullopt;
  std::ranges::pop_heap(arrived_, later);
  Sample sample = std::move(arrived_.back());
  arrived_.pop_back();
  if (++rows_claimed_ == share_.rows) work_ready_.notify_all();
  return sample;
}

/// Returns why `sample` was replaced, or nothing if it was not.
std::string Epoch::decode_or_replace(Decoder& decoder, Sample& sample, const BatchRow& output) {
  const LoaderOptions& options = workspace_.options;
  const auto seed = [&] {
    const uint64_t first = augmentation_seed(options.seed, share_.epoch, sample.index);
    return sample.visit == 0 ? first : mix(first, sample.visit);
  };
  Random draws(mix(seed()));
  std::string first_failure;
  for (int attempt = 0;; ++attempt) {
    try {
      if (sample.error) std::rethrow_exception(sample.error);
      decoder.decode(sample.bytes, seed(), output);
      return first_failure;
    } catch (const Error& error) {
      const auto [dataset, index] = workspace_.sampling->collection().find(sample.index);
      const std::string message =
          sample.error ? error.what() : dataset.name(index) + ": " + error.what();
      if (options.on_error == OnError::kRaise || !is_replaceable(error.kind())) {
        throw Error(error.kind(), message);
      }
      if (attempt == 0) first_failure = message;
      if (attempt == kMaxSubstitutes) {
        fail(error.kind(), "{}; {} stand-ins failed too", first_failure, kMaxSubstitutes);
      }
    }
    sample = feed_->substitute(sample, draws.next());
  }
}

void Epoch::describe_row(Sample& sample, Batch& batch) const {
  const size_t i = sample.row % batch_size_;
  const auto [dataset, index] = workspace_.sampling->collection().find(sample.index);
  const std::span<const int64_t> label = dataset.labels().of(index);
  std::ranges::copy(label, &batch.labels[i * label.size()]);
  batch.indices[i] = static_cast<int64_t>(sample.index);
  batch.valid[i] = share_.is_padding(sample.row) ? 0 : 1;
  if (!batch.fields.empty()) batch.fields[i] = std::move(sample.fields);
}

void Epoch::work(Decoder& decoder) {
  pthread_setname_np(pthread_self(), "headrace-decode");
  std::unique_lock lock(mutex_);
  while (std::optional<Sample> sample = claim(lock)) {
    const uint64_t row = sample->row;
    // An unfinished batch stays in place, and each of its rows has one writer.
    OpenBatch& open = open_[row / batch_size_ - batches_taken_];
    lock.unlock();

    const double start = monotonic_seconds();
    Batch& batch = open.result.batch;
    const size_t i = row % batch_size_;
    std::string replacement;
    std::exception_ptr error;
    try {
      replacement = decode_or_replace(decoder, *sample, {batch.images.get(), batch.size(), i});
    } catch (...) {
      error = std::current_exception();
    }
    describe_row(*sample, batch);
    batch.replaced[i] = replacement.empty() ? 0 : 1;
    sample.reset();
    feed_->release(row);
    workspace_.decode_seconds += monotonic_seconds() - start;

    lock.lock();
    if (!replacement.empty()) open.result.replacements.push_back(std::move(replacement));
    if (error && row < open.failed_row) {
      open.failed_row = row;
      open.result.error = std::move(error);
    }
    if (--open.rows_left == 0) batch_ready_.notify_one();
  }
}

uint64_t Epoch::rows_taken() const { return std::min(batches_taken_ * batch_size_, share_.rows); }

bool Epoch::wait(double seconds, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  return batch_ready_.wait_for(lock, stop, std::chrono::duration<double>(seconds),
                               [this] { return open_.front().rows_left == 0; });
}

FinishedBatch Epoch::take() {
  std::optional<Batch> next;
  if (rows_opened_ < share_.rows) next = empty_batch();
  std::unique_lock lock(mutex_);
  if (next) open_batch(std::move(*next));
  FinishedBatch finished = std::move(open_.front().result);
  open_.pop_front();
  ++batches_taken_;
  lock.unlock();
  work_ready_.notify_all();
  return finished;
}

}  // namespace headrace::image
