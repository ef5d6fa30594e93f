#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bench/params.h"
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

/// What the keys of the topology that writes the checkpoint start with.
inline constexpr const char* kSetupPrefix = "setup_";

/// A strategy on a mesh of `dp` by `tp` ranks. The ranks of a TP group are consecutive.
struct Layout {
  Strategy strategy;
  int dp = 1;
  int tp = 1;

  /// From the keys that start with `prefix`, after `complete_layouts`.
  static Layout from(const Params& params, const std::string& prefix = "");
  /// Replaces the keys that `from` reads.
  void write_to(Params& params, const std::string& prefix = "") const;

  int ranks() const { return dp * tp; }
  /// The part of a tensor that `rank` holds, which may be empty. TP cuts `tp_dimension`, if any.
  Box box_of(const Shape& shape, std::optional<int> tp_dimension, int rank) const;
  /// Such as "tp-dp-sharded on TP 4 x DP 2".
  std::string description() const;
};

/// Fills in the ranks, tp and dp that a case left out and, where it loads a generated model, the
/// set-up topology. Throws kUsage for keys that contradict each other.
void complete_layouts(Params& params);

}  // namespace headrace::bench
