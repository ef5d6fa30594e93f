#include <algorithm>
#include <cstring>
#include <mutex>

#include "base/buffer.h"
#include "base/error.h"
#include "base/parallel.h"
#include "bench/staging/stage.h"
#include "bench/support/json.h"
#include "bench/workloads/checkpoint/jobs.h"
#include "bench/workloads/checkpoint/whole_tensor.h"
#include "bench/workloads/tensors/digests.h"
#include "store/operations.h"
#include "tensor/generated.h"

namespace headrace::bench {
namespace {

/// Each holds one whole tensor, and mostly waits for the store.
constexpr int kCheckingThreads = 8;

bool is_generated_content(std::string_view name, Bytes bytes) {
  const Buffer expected(kMiB);
  for (uint64_t offset = 0; offset < bytes.size(); offset += expected.size()) {
    const uint64_t size = std::min(expected.size(), bytes.size() - offset);
    generate_content(name, offset, expected.bytes().first(size));
    if (std::memcmp(expected.data(), bytes.data() + offset, size) != 0) return false;
  }
  return true;
}

class SaveJob : public Job {
 public:
  SaveJob(const Case& point, std::stop_token stop)
      : point_(point),
        settings_(settings_from<CheckpointSettings>(point.params)),
        stop_(std::move(stop)),
        placement_(placement_of(point)),
        state_(TrainingState::of_case(settings_, settings_.measured.layout())),
        format_(state_.layout.strategy.format) {}

  Estimate estimate() const override {
    const uint64_t size = state_.bytes();
    const uint64_t requests = size / kTypicalRequestBytes + point_.ranks();
    return {.memory_bytes = memory_needed(state_, format_, point_, point_.arms, 1) +
                            (settings_.async_save ? size : 0),
            .fixture_bytes = placement_ == Placement::kBucket ? 0 : size,
            .run_bytes_read = size,  // Reading it back.
            .run_bytes_written = size,
            .run_reads = requests + state_.tensors.size() * point_.ranks(),
            .run_writes = requests};
  }

  void stage(Stage& stage, Progress& /*progress*/) override {
    stage_ = &stage;
    folder_ = stage.make_scratch();
  }

  void describe(CaseResult& result) const override {
    result.description = fmt::format("{}, saved {}as {}{}", describe_size(state_),
                                     settings_.async_save ? "in the background " : "",
                                     state_.layout.description(), settings_.load.description());
    result.fixture = fmt::format("state-{}-{}-tensors{}", point_.common.source,
                                 state_.tensors.size(), precision_suffix(settings_));
    add_notes(settings_, result);
  }

  Json worker_setup(const Arm& arm, int rank) const override {
    if (!arm.loader.is_ceiling()) return state_.worker_setup(rank, folder_, format_);
    const uint64_t size = state_.bytes();
    const auto edge = [&](int index) { return size * index / point_.ranks(); };
    return {{"url", folder_}, {"upload_bytes", edge(rank + 1) - edge(rank)}};
  }

  void before_run(const Arm& arm, Json& message) override {
    // An arm that failed has left its files.
    stage_->clear_scratch(folder_);
    folder_ = stage_->make_scratch();
    message["url"] = folder_ + (arm.loader.is_ceiling() ? "" : entry_of(format_));
  }

  void check_run(const Arm& arm, const std::vector<Json>& evidence, Run& run) override {
    if (arm.loader.is_ceiling()) {
      check_size();
    } else {
      with_context("reading the save back", [&] { check_content(); });
    }
    stage_->clear_scratch(folder_);
    record_run(state_, evidence, run);
  }

 private:
  void check_size() const {
    const Location folder = stage_->open(folder_);
    const ListPage listing = list_all(*folder.store, {.prefix = folder.folder()}, {stop_});
    uint64_t stored = 0;
    for (const ObjectInfo& object : listing.objects) stored += object.size;
    if (stored == state_.bytes()) return;
    fail(ErrorKind::kInvalidData, "stored {} of {} bytes", stored, state_.bytes());
  }

  bool holds(const Checkpoint& saved, const std::string& name, const StateTensor& tensor) const {
    const auto stored = saved.index.tensors.find(name);
    if (stored == saved.index.tensors.end() || stored->second.dtype != tensor.dtype ||
        stored->second.shape != tensor.shape) {
      return false;
    }
    const Buffer content(byte_count(tensor.dtype, tensor.shape));
    read_whole_tensor(saved, name, content.bytes(), {stop_});
    return is_generated_content(name, content.bytes());
  }

  void check_content() const {
    const Checkpoint saved = open_checkpoint(stage_->open(folder_ + entry_of(format_)), {stop_});
    const std::vector<std::pair<std::string, StateTensor>> tensors(state_.tensors.begin(),
                                                                   state_.tensors.end());
    std::vector<std::string> wrong;
    std::mutex mutex;
    parallel_for(tensors.size(), kCheckingThreads, [&](size_t i) {
      if (holds(saved, tensors[i].first, tensors[i].second)) return;
      const std::scoped_lock lock(mutex);
      wrong.push_back(tensors[i].first);
    });
    std::ranges::sort(wrong);
    const auto values = read_all_values(saved, {stop_});
    for (const auto& [name, value] : state_.values) {
      if (!values.contains(name) || values.at(name) != value) wrong.push_back(name);
    }
    if (wrong.empty()) return;
    fail(ErrorKind::kInvalidData, "it does not hold what the ranks held in {}",
         name_tensors(wrong));
  }

  const Case& point_;
  CheckpointSettings settings_;
  std::stop_token stop_;
  Placement placement_;
  TrainingState state_;
  Format format_;
  Stage* stage_ = nullptr;
  std::string folder_;  ///< Of the current run.
};

}  // namespace

std::unique_ptr<Job> make_save_job(const Case& point, const std::stop_token& stop) {
  return std::make_unique<SaveJob>(point, stop);
}

}  // namespace headrace::bench
