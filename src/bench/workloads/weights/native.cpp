#include "bench/workloads/weights/native.h"

#include "base/buffer.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/parallel.h"
#include "bench/support/json.h"
#include "bench/workloads/weights/settings.h"

namespace headrace::bench {
namespace {

constexpr uint64_t kTensorAlignment = 64;

class WeightsWorker : public NativeWorker {
 public:
  explicit WeightsWorker(const WorkerSetup& setup)
      : setup_(setup), settings_(settings_from<WeightsSettings>(setup.params)) {
    for (const auto& [name, ranges] : setup.message.at("slices").items()) {
      targets_.push_back({name, box_from_slices(ranges)});
    }
  }

  void prepare(const Json& message) override {
    group_ = settings_.load.host_group(setup_, message);
  }

  Json run() override {
    IoCounters counters;
    const IoContext io{setup_.stop, &counters};
    const Checkpoint checkpoint = open_checkpoint(setup_.location(), io);
    allocate(checkpoint);
    const LoadStats stats =
        load_tensors(checkpoint, targets_, settings_.load.options(), group_, io);
    Json report = report_of(counters);
    report["bytes_exchanged"] = stats.bytes_exchanged;
    return report;
  }

  Json verify() override {
    std::vector<std::string> digests(targets_.size());
    parallel_for(targets_.size(), available_cores() / setup_.world_size,
                 [&](size_t i) { digests[i] = sha256_hex({targets_[i].data, sizes_[i]}); });
    Json by_name = Json::object();
    for (size_t i = 0; i < targets_.size(); ++i) by_name[targets_[i].name] = digests[i];
    return {{"digests", std::move(by_name)}};
  }

  void release() override { memory_ = Buffer(); }

 private:
  void allocate(const Checkpoint& checkpoint) {
    sizes_.clear();
    uint64_t total = 0;
    for (const TensorTarget& target : targets_) {
      const auto tensor = checkpoint.index.tensors.find(target.name);
      if (tensor == checkpoint.index.tensors.end()) {
        fail(ErrorKind::kChanged, "{}: no longer holds '{}'", checkpoint.location.url(),
             target.name);
      }
      sizes_.push_back(byte_count(tensor->second.dtype, target.box.shape));
      total += round_up(sizes_.back(), kTensorAlignment);
    }
    memory_ = Buffer(total);
    std::byte* next = memory_.data();
    for (size_t i = 0; i < targets_.size(); ++i) {
      targets_[i].data = next;
      next += round_up(sizes_[i], kTensorAlignment);
    }
  }

  const WorkerSetup& setup_;
  WeightsSettings settings_;
  std::optional<HostGroup> group_;
  std::vector<TensorTarget> targets_;
  std::vector<uint64_t> sizes_;
  Buffer memory_;
};

}  // namespace

std::unique_ptr<NativeWorker> make_weights_worker(const WorkerSetup& setup) {
  return std::make_unique<WeightsWorker>(setup);
}

}  // namespace headrace::bench
