#pragma once

#include <optional>
#include <string>

#include "bench/staging/models.h"
#include "bench/workloads/ceiling.h"
#include "bench/workloads/checkpoint/layout.h"
#include "bench/workloads/tensors/load_settings.h"

namespace headrace::bench {

enum class Operation { kLoad, kSave };

struct CheckpointSettings {
  std::string source;
  std::optional<int64_t> layers;
  Operation operation = Operation::kLoad;
  std::string sharding;
  LayoutSettings measured;
  LayoutSettings setup;  ///< Of the ranks that write a generated checkpoint before it is loaded.
  bool async_save = false;
  LoadSettings load;
  CeilingSettings ceiling;
  std::optional<uint64_t> max_gap_size;

  void bind(Keys& keys);
  /// Fills in the ranks, tp and dp that a case left out and, where it loads a generated model, the
  /// set-up topology. Throws kUsage for keys that contradict each other.
  void complete();

  bool saves() const { return operation == Operation::kSave; }
  /// Unset if the source is a checkpoint.
  std::optional<Model> model() const { return model_from_source(source, layers); }
};

}  // namespace headrace::bench
