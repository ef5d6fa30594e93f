#include "bench/workloads/checkpoint/state.h"

#include "base/error.h"
#include "base/text.h"
#include "bench/support/json.h"
#include "bench/workloads/checkpoint/placement.h"
#include "bench/workloads/tensors/load_settings.h"

namespace headrace::bench {
namespace {

/// Records the path, and returns its flat name.
const std::string& add_path(NamedPaths& paths, Path path) {
  std::vector<std::string> keys;
  for (const auto& key : path) {
    const auto* text = std::get_if<std::string>(&key);
    keys.push_back(text != nullptr ? *text : std::to_string(std::get<int64_t>(key)));
  }
  return paths.emplace_back(join(keys, "."), std::move(path)).first;
}

}  // namespace

TrainingState TrainingState::of_index(const TensorIndex& index, const Layout& layout,
                                      const std::string& sharding) {
  TrainingState state{layout};
  for (const auto& [name, place] : place_tensors(index, layout, sharding)) {
    const TensorInfo& tensor = index.tensors.at(name);
    state.tensors[name] = {tensor.dtype, tensor.shape, place};
  }
  return state;
}

TrainingState TrainingState::of_case(const CheckpointSettings& settings, const Layout& layout) {
  const Model model = settings.model().value();
  if (model.architecture != Architecture::kLlama && model.architecture != Architecture::kMixtral) {
    fail(ErrorKind::kUsage,
         "model:{} is not Llama-shaped or Mixtral-shaped; choose one that is, such as model:small, "
         "model:small-moe or model:llama3-8b",
         model.name);
  }
  const TrainingState parameters =
      of_index(with_stacked_experts(model_index(model)), layout, settings.sharding);
  TrainingState state{layout};
  const auto add_tensor = [&](Path path, const StateTensor& tensor) {
    state.tensors[add_path(state.paths, std::move(path))] = tensor;
  };
  const auto add_value = [&](Path path, Value value) {
    state.values[add_path(state.paths, std::move(path))] = std::move(value);
  };
  const Precision precision = settings.precision;
  // What the optimizer works on.
  const auto trained = [&](StateTensor tensor) {
    if (precision != Precision::kModel) tensor.dtype = DType::kF32;
    return tensor;
  };
  const bool has_master = precision == Precision::kMixed;
  for (const auto& [name, tensor] : parameters.tensors) {
    add_tensor({"model", name}, has_master ? tensor : trained(tensor));
  }
  for (const auto& [name, tensor] : parameters.tensors) {
    if (has_master) add_tensor({"master", name}, trained(tensor));
    add_tensor({"optimizer", "state", name, "step"}, {DType::kF32, {}, {tensor.place.stage}});
    add_tensor({"optimizer", "state", name, "exp_avg"}, trained(tensor));
    add_tensor({"optimizer", "state", name, "exp_avg_sq"}, trained(tensor));
  }
  add_value({"optimizer", "param_groups", 0, "lr"}, Value::of_float(3e-4));
  add_value({"trainer", "step"}, Value::of_int(12'000));
  add_value({"trainer", "best_loss"}, Value::of_float(2.125));
  add_value({"trainer", "run"}, Value::of_string(model.name));
  return state;
}

TrainingState TrainingState::share_of(int first, int count) const {
  TrainingState share{layout, first, count};
  for (const auto& [name, tensor] : tensors) {
    if (!boxes_of(tensor, first, count).empty()) share.tensors[name] = tensor;
  }
  return share;
}

std::set<Box> TrainingState::boxes_of(const StateTensor& tensor, int first, int count) const {
  // Two boxes of one layout are equal or apart.
  std::set<Box> boxes;
  for (int rank = first; rank < first + count; ++rank) {
    if (const std::optional<Box> box = box_of(tensor, rank)) boxes.insert(*box);
  }
  return boxes;
}

uint64_t TrainingState::bytes_of_ranks(int first, int count) const {
  uint64_t total = 0;
  for (const auto& [name, tensor] : tensors) {
    for (const Box& box : boxes_of(tensor, first, count)) {
      total += byte_count(tensor.dtype, box.shape);
    }
  }
  return total;
}

uint64_t TrainingState::bytes() const {
  if (is_share()) return bytes_of_ranks(0, ranks);
  uint64_t total = 0;
  for (const auto& [name, tensor] : tensors) total += byte_count(tensor.dtype, tensor.shape);
  return total;
}

Json TrainingState::worker_setup(int rank, const std::string& url, Format format) const {
  Json setup{{"url", url},
             {"format", name_of(format)},
             {"parallelism", name_of(layout.strategy.parallelism)},
             {"pp", layout.pp},
             {"replicas", layout.replicas},
             {"dp", layout.dp},
             {"ep", layout.ep},
             {"tp", layout.tp},
             {"is_share", is_share()},
             {"generated", !paths.empty()},
             {"tensors", Json::object()},
             {"elsewhere", Json::array()},
             {"values", Json::object()}};
  for (const auto& [name, tensor] : tensors) {
    const std::optional<Box> box = box_of(tensor, rank);
    if (!box) {
      setup["elsewhere"].push_back(name);
      continue;
    }
    setup["tensors"][name] = {{"dtype", name_of(tensor.dtype)},
                              {"shape", tensor.shape},
                              {"tp_dimension", tensor.place.tp_dimension},
                              {"expert_fsdp_dimension", tensor.place.expert_fsdp_dimension},
                              {"slices", slices_of(*box)}};
  }
  for (const auto& [name, value] : values) setup["values"][name] = json_of(value);
  return setup;
}

std::map<std::string, Value> read_all_values(const Checkpoint& checkpoint, const IoContext& io) {
  std::vector<std::string> names;
  names.reserve(checkpoint.values.size());
  for (const auto& [name, stored] : checkpoint.values) names.push_back(name);
  std::vector<Value> values = read_values(checkpoint, names, io);
  std::map<std::string, Value> by_name;
  for (size_t i = 0; i < names.size(); ++i) by_name[names[i]] = std::move(values[i]);
  return by_name;
}

Json json_of(const Value& value) {
  if (value.kind == Value::Kind::kInt) return value.integer;
  if (value.kind == Value::Kind::kFloat) return value.real;
  if (value.kind == Value::Kind::kString) return value.text;
  return nullptr;
}

}  // namespace headrace::bench
