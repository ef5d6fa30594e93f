#include "bench/workloads/checkpoint/state.h"

#include <set>

#include "base/error.h"
#include "base/text.h"
#include "bench/support/json.h"
#include "bench/workloads/tensors/load_settings.h"
#include "tensor/sharding.h"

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
  for (const auto& [name, cut] : resolve_sharding(sharding, index, layout.tp)) {
    StateTensor& tensor = state.tensors[name] = {cut.dtype, cut.shape};
    for (size_t d = 0; d < cut.cuts.size(); ++d) {
      if (!cut.cuts[d].empty()) tensor.tp_dimension = static_cast<int>(d);
    }
  }
  return state;
}

TrainingState TrainingState::of_model(const Model& model, const Layout& layout,
                                      const std::string& sharding) {
  if (model.architecture != Architecture::kLlama) {
    fail(ErrorKind::kUsage,
         "model:{} is not Llama-shaped; choose one that is, such as model:small or model:llama3-8b",
         model.name);
  }
  const TrainingState parameters = of_index(model_index(model), layout, sharding);
  TrainingState state{layout};
  const auto add_tensor = [&](Path path, const StateTensor& tensor) {
    state.tensors[add_path(state.paths, std::move(path))] = tensor;
  };
  const auto add_value = [&](Path path, Value value) {
    state.values[add_path(state.paths, std::move(path))] = std::move(value);
  };
  for (const auto& [name, tensor] : parameters.tensors) add_tensor({"model", name}, tensor);
  for (const auto& [name, tensor] : parameters.tensors) {
    add_tensor({"optimizer", "state", name, "step"}, {DType::kF32});
    add_tensor({"optimizer", "state", name, "exp_avg"}, tensor);
    add_tensor({"optimizer", "state", name, "exp_avg_sq"}, tensor);
  }
  add_value({"optimizer", "param_groups", 0, "lr"}, Value::of_float(3e-4));
  add_value({"trainer", "step"}, Value::of_int(12'000));
  add_value({"trainer", "best_loss"}, Value::of_float(2.125));
  add_value({"trainer", "run"}, Value::of_string(model.name));
  return state;
}

TrainingState TrainingState::of_case(const CheckpointSettings& settings, const Layout& layout) {
  return of_model(settings.model().value(), layout, settings.sharding);
}

uint64_t TrainingState::bytes_of_ranks(int first, int count) const {
  uint64_t total = 0;
  for (const auto& [name, tensor] : tensors) {
    // Two boxes of one layout are equal or apart.
    std::set<Box> boxes;
    for (int rank = first; rank < first + count; ++rank) boxes.insert(box_of(tensor, rank));
    for (const Box& box : boxes) total += byte_count(tensor.dtype, box.shape);
  }
  return total;
}

Json TrainingState::worker_setup(int rank, const std::string& url, Format format) const {
  Json setup{{"url", url},
             {"format", name_of(format)},
             {"parallelism", name_of(layout.strategy.parallelism)},
             {"tp", layout.tp},
             {"generated", !paths.empty()},
             {"values", Json::object()}};
  for (const auto& [name, tensor] : tensors) {
    setup["tensors"][name] = {{"dtype", name_of(tensor.dtype)},
                              {"shape", tensor.shape},
                              {"tp_dimension", tensor.tp_dimension},
                              {"slices", slices_of(box_of(tensor, rank))}};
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
