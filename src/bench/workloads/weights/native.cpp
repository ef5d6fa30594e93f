#include "bench/workloads/weights/native.h"

#include "base/buffer.h"
#include "base/parallel.h"
#include "bench/support/json.h"
#include "bench/workloads/tensors/held_tensors.h"

namespace headrace::bench {
namespace {

constexpr uint64_t kTensorAlignment = 64;

class WeightsWorker : public NativeWorker {
 public:
  explicit WeightsWorker(const WorkerSetup& setup)
      : setup_(setup), settings_(settings_from<LoadSettings>(setup.params)) {
    for (const auto& [name, ranges] : setup.message.at("slices").items()) {
      boxes_.emplace_back(name, box_from_slices(ranges));
    }
  }

  void prepare(const Json& message) override { group_ = settings_.host_group(setup_, message); }

  Json run() override {
    IoCounters counters;
    const IoContext io{setup_.stop, &counters};
    const Checkpoint checkpoint = open_checkpoint(setup_.location(), io);
    allocate(checkpoint);
    const LoadStats stats = tensors_->load(checkpoint, group_, io);
    Json report = report_of(counters);
    report["bytes_exchanged"] = stats.bytes_exchanged;
    return report;
  }

  Json verify() override {
    return {{"digests", tensors_->digests(available_cores() / setup_.world_size)}};
  }

  void release() override { memory_ = Buffer(); }

 private:
  void allocate(const Checkpoint& checkpoint) {
    std::vector<uint64_t> offsets{0};
    for (const auto& [name, box] : boxes_) {
      const DType held = settings_.held_as(stored_dtype(checkpoint, name));
      offsets.push_back(offsets.back() + round_up(byte_count(held, box.shape), kTensorAlignment));
    }
    memory_ = Buffer(offsets.back());
    tensors_ = std::make_unique<HeldTensors>(settings_);
    for (size_t i = 0; const auto& [name, box] : boxes_) {
      const DType stored = stored_dtype(checkpoint, name);
      tensors_->add(name, box, stored, settings_.held_as(stored), memory_.data() + offsets[i++]);
    }
  }

  const WorkerSetup& setup_;
  LoadSettings settings_;
  std::vector<std::pair<std::string, Box>> boxes_;
  std::optional<HostGroup> group_;
  std::unique_ptr<HeldTensors> tensors_;
  Buffer memory_;
};

}  // namespace

std::unique_ptr<NativeWorker> make_weights_worker(const WorkerSetup& setup) {
  return std::make_unique<WeightsWorker>(setup);
}

}  // namespace headrace::bench
