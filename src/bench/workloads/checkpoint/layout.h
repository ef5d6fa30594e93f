#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/checkpoint.h"

namespace headrace::bench {

enum class Parallelism { kNone, kDdp, kFsdp, kTpDp };

/// "none", "ddp", "fsdp" or "tp-dp".
std::string_view name_of(Parallelism parallelism);

/// How training state is held in memory, and how it is stored.
struct Strategy {
  std::string_view name;
  Parallelism parallelism = Parallelism::kNone;
  Format format = Format::kTorchSave;
};

std::vector<std::string> strategy_names();

/// A strategy on a mesh of `dp` by `tp` ranks. The ranks of a TP group are consecutive.
struct Layout {
  Strategy strategy;
  int dp = 1;
  int tp = 1;

  int ranks() const { return dp * tp; }
  /// The part of a tensor that `rank` holds, which may be empty. TP cuts `tp_dimension`, if any.
  Box box_of(const Shape& shape, std::optional<int> tp_dimension, int rank) const;
  /// Such as "tp-dp-sharded on TP 4 x DP 2".
  std::string description() const;
};

/// The keys that choose a layout.
struct LayoutSettings {
  std::optional<std::string> strategy;
  std::optional<int> ranks;
  std::optional<int> tp;
  std::optional<int> dp;

  /// Fills in the numbers left out. `usual_ranks` applies unless the others settle the number.
  /// Errors put `prefix` before the names of the keys.
  void complete(int usual_ranks, std::string_view prefix);
  /// After `complete`.
  Layout layout() const;

  bool operator==(const LayoutSettings&) const = default;
};

}  // namespace headrace::bench
