#include <algorithm>

#include "base/buffer.h"
#include "base/digest.h"
#include "base/parallel.h"
#include "bench/support/json.h"
#include "bench/workloads/checkpoint/state.h"
#include "bench/workloads/checkpoint/workers.h"
#include "bench/workloads/tensors/load_settings.h"

namespace headrace::bench {
namespace {

class LoadWorker : public NativeWorker {
 public:
  explicit LoadWorker(const WorkerSetup& setup)
      : setup_(setup), settings_(settings_from<CheckpointSettings>(setup.params)) {}

  void prepare(const Json& message) override {
    group_ = settings_.load.host_group(setup_, message);
    for (const auto& [name, tensor] : setup_.message.at("tensors").items()) {
      const Box box = box_from_slices(tensor.at("slices"));
      const DType dtype = dtype_from_name(tensor.at("dtype").get<std::string>()).value();
      const Buffer& memory = memory_.emplace_back(byte_count(dtype, box.shape));
      std::ranges::fill(memory.bytes(), std::byte{0});
      targets_.push_back({name, box, memory.data()});
    }
  }

  Json run() override {
    IoCounters counters;
    const IoContext io{setup_.stop, &counters};
    const Checkpoint checkpoint = open_checkpoint(setup_.location(), io);
    const LoadStats stats =
        load_tensors(checkpoint, targets_, settings_.load.options(), group_, io);
    if (!setup_.message.at("values").empty()) values_ = read_all_values(checkpoint, io);
    Json report = report_of(counters);
    report["bytes_exchanged"] = stats.bytes_exchanged;
    return report;
  }

  Json verify() override {
    std::vector<std::string> digests(targets_.size());
    parallel_for(targets_.size(), available_cores() / setup_.message.at("machine_ranks").get<int>(),
                 [&](size_t i) { digests[i] = sha256_hex(memory_[i].bytes()); });
    Json evidence{{"values", Json::object()}};
    for (size_t i = 0; i < targets_.size(); ++i) evidence["digests"][targets_[i].name] = digests[i];
    for (const auto& [name, value] : values_) evidence["values"][name] = json_of(value);
    return evidence;
  }

  void release() override {
    targets_.clear();
    memory_.clear();
    values_.clear();
  }

 private:
  const WorkerSetup& setup_;
  CheckpointSettings settings_;
  std::optional<HostGroup> group_;
  std::vector<TensorTarget> targets_;
  std::vector<Buffer> memory_;
  std::map<std::string, Value> values_;
};

}  // namespace

std::unique_ptr<NativeWorker> make_load_worker(const WorkerSetup& setup) {
  return std::make_unique<LoadWorker>(setup);
}

}  // namespace headrace::bench
