#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "bench/staging/models.h"
#include "bench/workloads/checkpoint/settings.h"
#include "tensor/formats/structure.h"

namespace headrace::bench {

using Json = nlohmann::json;

struct StateTensor {
  DType dtype = DType::kU8;
  Shape shape;
  std::optional<int> tp_dimension;
};

/// What the ranks of a checkpoint case hold. Everything goes by its flat name.
struct TrainingState {
  Layout layout;
  std::map<std::string, StateTensor> tensors;
  // The rest is empty unless the state is generated.
  std::map<std::string, Value> values;
  NamedPaths paths;

  /// A model, two moments and a step of AdamW for each parameter, and a few plain values, nested as
  /// `get_state_dict` nests them. `sharding` says what TP cuts. Throws kUsage unless it is a Llama.
  static TrainingState of_model(const Model& model, const Layout& layout,
                                const std::string& sharding);
  /// The tensors of any checkpoint.
  static TrainingState of_index(const TensorIndex& index, const Layout& layout,
                                const std::string& sharding);
  /// That of a case whose source is a generated model.
  static TrainingState of_case(const CheckpointSettings& settings, const Layout& layout);

  Box box_of(const StateTensor& tensor, int rank) const {
    return layout.box_of(tensor.shape, tensor.tp_dimension, rank);
  }
  /// The distinct bytes that `count` consecutive ranks hold.
  uint64_t bytes_of_ranks(int first, int count) const;
  uint64_t bytes() const { return bytes_of_ranks(0, layout.ranks()); }

  /// The set-up fields of a rank that loads or saves a checkpoint in `format`.
  Json worker_setup(int rank, const std::string& url, Format format) const;
};

/// Every plain value of a checkpoint.
std::map<std::string, Value> read_all_values(const Checkpoint& checkpoint, const IoContext& io);

/// A number or a string as it is; null for anything else.
Json json_of(const Value& value);

}  // namespace headrace::bench
