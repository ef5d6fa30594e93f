#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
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
  TensorPlace place;
};

/// What the ranks of a checkpoint case hold. Everything goes by its flat name.
struct TrainingState {
  Layout layout;
  /// The layout's ranks that run: all, or one host's. Methods count ranks from the first of them.
  int first_rank = 0;
  int ranks = layout.ranks();
  std::map<std::string, StateTensor> tensors;
  // The rest is empty unless the state is generated.
  std::map<std::string, Value> values;
  NamedPaths paths;

  /// The case's generated model, two moments and a step of AdamW for each parameter, perhaps master
  /// weights, and a few plain values, nested as `get_state_dict` nests them.
  static TrainingState of_case(const CheckpointSettings& settings, const Layout& layout);
  /// The tensors of any checkpoint. `sharding` says what TP cuts.
  static TrainingState of_index(const TensorIndex& index, const Layout& layout,
                                const std::string& sharding);
  /// The tensors that `count` consecutive ranks hold, without nesting or plain values.
  TrainingState share_of(int first, int count) const;
  bool is_share() const { return ranks < layout.ranks(); }

  /// Unset if the tensor is on another pipeline stage.
  std::optional<Box> box_of(const StateTensor& tensor, int rank) const {
    return layout.box_of(tensor.shape, tensor.place, first_rank + rank);
  }
  /// Those of `count` consecutive ranks. They do not overlap.
  std::set<Box> boxes_of(const StateTensor& tensor, int first, int count) const;
  /// The distinct bytes that `count` consecutive ranks hold.
  uint64_t bytes_of_ranks(int first, int count) const;
  uint64_t bytes() const;

  /// The set-up fields of a rank that loads or saves a checkpoint in `format`.
  Json worker_setup(int rank, const std::string& url, Format format) const;
};

/// Every plain value of a checkpoint.
std::map<std::string, Value> read_all_values(const Checkpoint& checkpoint, const IoContext& io);

/// A number or a string as it is; null for anything else.
Json json_of(const Value& value);

}  // namespace headrace::bench
