#pragma once

#include <optional>
#include <string>

#include "bench/staging/models.h"
#include "bench/workloads/ceiling.h"
#include "bench/workloads/checkpoint/layout.h"
#include "bench/workloads/tensors/load_settings.h"

namespace headrace::bench {

enum class Operation { kLoad, kSave };
enum class Precision { kModel, kMixed, kFloat32 };

struct CheckpointSettings {
  std::string source;
  std::optional<int64_t> layers;
  Precision precision = Precision::kModel;
  Operation operation = Operation::kLoad;
  std::string sharding;
  LayoutSettings measured;
  LayoutSettings setup;  ///< Of the ranks that write a generated checkpoint before it is loaded.
  /// If set, `measured` is the layout of so many ranks, of which only those of `host` run.
  std::optional<int> job_ranks;
  std::optional<int> host;
  bool async_save = false;
  LoadSettings load;
  CeilingSettings ceiling;
  std::optional<uint64_t> max_gap_size;

  void bind(Keys& keys);
  /// Fills in the sizes that a case left out and, where it loads a generated model, the
  /// set-up topology. Throws kUsage for keys that contradict each other.
  void complete();

  bool saves() const { return operation == Operation::kSave; }
  /// Unset if the source is a checkpoint.
  std::optional<Model> model() const { return model_from_source(source, layers); }

 private:
  void complete_share();
  void complete_setup();
};

}  // namespace headrace::bench
