#include <algorithm>

#include "base/buffer.h"
#include "base/parallel.h"
#include "bench/support/json.h"
#include "bench/workloads/checkpoint/state.h"
#include "bench/workloads/checkpoint/workers.h"
#include "bench/workloads/tensors/held_tensors.h"

namespace headrace::bench {
namespace {

class LoadWorker : public NativeWorker {
 public:
  explicit LoadWorker(const WorkerSetup& setup)
      : setup_(setup), settings_(settings_from<CheckpointSettings>(setup.params)) {}

  void prepare(const Json& message) override {
    group_ = settings_.load.host_group(setup_, message);
    tensors_ = std::make_unique<HeldTensors>(settings_.load);
    for (const auto& [name, tensor] : setup_.message.at("tensors").items()) {
      const Box box = box_from_slices(tensor.at("slices"));
      const DType dtype = dtype_from_name(tensor.at("dtype").get<std::string>()).value();
      const DType stored = dtype_from_name(tensor.at("stored_dtype").get<std::string>()).value();
      const Buffer& memory = memory_.emplace_back(byte_count(dtype, box.shape));
      std::ranges::fill(memory.bytes(), std::byte{0});
      tensors_->add(name, box, stored, dtype, memory.data());
    }
  }

  Json run() override {
    IoCounters counters;
    const IoContext io{setup_.stop, &counters};
    const Checkpoint checkpoint = open_checkpoint(setup_.location(), io);
    const LoadStats stats = tensors_->load(checkpoint, group_, io);
    if (!setup_.message.at("values").empty()) values_ = read_all_values(checkpoint, io);
    Json report = report_of(counters);
    report["bytes_exchanged"] = stats.bytes_exchanged;
    return report;
  }

  Json verify() override {
    const int threads = available_cores() / setup_.message.at("machine_ranks").get<int>();
    Json evidence{{"values", Json::object()}, {"digests", tensors_->digests(threads)}};
    for (const auto& [name, value] : values_) evidence["values"][name] = json_of(value);
    return evidence;
  }

  void release() override {
    memory_.clear();
    values_.clear();
  }

 private:
  const WorkerSetup& setup_;
  CheckpointSettings settings_;
  std::optional<HostGroup> group_;
  std::unique_ptr<HeldTensors> tensors_;
  std::vector<Buffer> memory_;
  std::map<std::string, Value> values_;
};

}  // namespace

std::unique_ptr<NativeWorker> make_load_worker(const WorkerSetup& setup) {
  return std::make_unique<LoadWorker>(setup);
}

}  // namespace headrace::bench
