#include "store/check/speed.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "base/buffer.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/units.h"
#include "store/operations.h"

namespace headrace::check {
namespace {

constexpr double kEnoughSeconds = 2;
constexpr size_t kMaxLatencyReads = 20;
/// Within one region the clouds answer in a third of this.
constexpr double kFarAwaySeconds = 0.15;
constexpr uint64_t kFirstTransferBytes = 8 * kMiB;
constexpr uint64_t kTransferGrowth = 4;

/// `transfer` gets memory that is filled with noise, so that no page fault is timed.
std::string time_transfers(uint64_t max_bytes, const std::function<void(MutableBytes)>& transfer) {
  for (uint64_t size = kFirstTransferBytes;; size *= kTransferGrowth) {
    const Buffer memory(std::min(size, max_bytes));
    fill_with_noise(memory.bytes(), size);
    const double start = monotonic_seconds();
    transfer(memory.bytes());
    const double seconds = monotonic_seconds() - start;
    if (seconds < kEnoughSeconds && size < max_bytes) continue;
    const auto bytes = static_cast<double>(memory.size());
    return fmt::format("{}/s ({} in {})", format_bytes(bytes / seconds), format_bytes(bytes),
                       format_seconds(seconds));
  }
}

}  // namespace

Finding measure_latency(Store& store, const ObjectInfo& object, const IoContext& io) {
  std::vector<double> seconds;
  for (double total = 0; seconds.size() < kMaxLatencyReads && total < kEnoughSeconds;) {
    const double start = monotonic_seconds();
    read_bytes(store, {object.key, 0, kKiB}, kKiB, io);
    total += seconds.emplace_back(monotonic_seconds() - start);
  }
  std::ranges::sort(seconds);
  const double median = seconds[(seconds.size() - 1) / 2];
  std::string text =
      fmt::format("{} for a small read; the slowest of {} took {}", format_seconds(median),
                  seconds.size(), format_seconds(seconds.back()));
  if (median < kFarAwaySeconds) return passed(std::move(text));
  return {Verdict::kWarning, std::move(text),
          "the store is far away or busy; keep the data in this machine's region"};
}

Finding measure_upload(Scratch& scratch, uint64_t max_bytes, ObjectInfo& written,
                       const IoContext& io) {
  return passed(time_transfers(max_bytes, [&](MutableBytes bytes) {
    // GCS takes one write a second to each name.
    const std::string key = scratch.add(fmt::format("timed-{}", bytes.size()));
    written = write_bytes(scratch.store(), key, bytes, {}, io);
  }));
}

Finding measure_download(Store& store, const ObjectInfo& object, uint64_t max_bytes,
                         const IoContext& io) {
  std::string text = time_transfers(std::min(max_bytes, object.size), [&](MutableBytes bytes) {
    read_into(store, object, 0, bytes, io);
  });
  if (object.size < std::min(max_bytes, kFirstTransferBytes)) {
    text += "; a larger file would say more";
  } else if (!store.capabilities().remote) {
    text += ", perhaps from the page cache";
  }
  return passed(std::move(text));
}

}  // namespace headrace::check
