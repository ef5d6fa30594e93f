#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/checkpoint.h"

namespace headrace::bench {

enum class Parallelism { kNone, kDdp, kFsdp, kTpDp, kHsdp, kPipeline, kExperts };

/// "none", "ddp", "fsdp", "tp-dp", "hsdp", "pp" or "ep".
std::string_view name_of(Parallelism parallelism);

/// How training state is held in memory, and how it is stored.
struct Strategy {
  std::string_view name;
  Parallelism parallelism = Parallelism::kNone;
  Format format = Format::kTorchSave;
};

std::vector<std::string> strategy_names();

/// Where a layout puts one tensor.
struct TensorPlace {
  int stage = 0;  ///< Of the pipeline.
  std::optional<int> tp_dimension;
  /// Set for experts, stacked along the first dimension, that EP divides: what FSDP then cuts.
  std::optional<int> expert_fsdp_dimension;
};

/// A strategy on a mesh of ranks. Its dimensions are listed from the outermost, so the ranks of a
/// TP or EP group are consecutive. FSDP shards over `dp`.
struct Layout {
  Strategy strategy;
  int pp = 1;
  int replicas = 1;
  int dp = 1;
  int ep = 1;
  int tp = 1;

  int ranks() const { return pp * replicas * dp * ep * tp; }
  /// The part of a tensor that `rank` holds, which may be empty. Unset on another pipeline stage.
  std::optional<Box> box_of(const Shape& shape, const TensorPlace& place, int rank) const;
  /// Such as "tp-dp-sharded on TP 4 x DP 2".
  std::string description() const;
  /// For a file's name, such as "tp-dp-sharded-4x2".
  std::string short_name() const;
};

/// The keys that choose a layout.
struct LayoutSettings {
  std::optional<std::string> strategy;
  std::optional<int> ranks;
  std::optional<int> tp;
  std::optional<int> dp;
  std::optional<int> pp;
  std::optional<int> ep;
  std::optional<int> replicas;

  /// Fills in the numbers left out. `usual_ranks` applies unless the others settle the number.
  /// Errors put `prefix` before the names of the keys, and call `ranks` by `ranks_key`.
  void complete(int usual_ranks, std::string_view prefix, std::string_view ranks_key = "ranks");
  /// After `complete`. It ignores `ranks`, and the dimensions that the strategy does not have.
  Layout layout() const;

  bool operator==(const LayoutSettings&) const = default;
};

}  // namespace headrace::bench
