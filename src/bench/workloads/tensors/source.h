#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/staging/models.h"
#include "bench/support/progress.h"
#include "tensor/checkpoint.h"

namespace headrace::bench {

/// A model's weights: generated, or a checkpoint in any store.
class WeightsSource {
 public:
  /// Reads metadata only. `layers` shrinks a generated model.
  WeightsSource(const std::string& source, std::optional<int64_t> layers,
                const StorageOptions& options, IoContext io, std::string_view variant = {});

  const TensorIndex& index() const { return checkpoint_.index; }
  Format format() const { return checkpoint_.format; }
  bool is_generated() const { return model_.has_value(); }
  /// The folder that holds the files. Not for a generated model.
  const Location& folder() const { return folder_; }
  /// The checkpoint's files and its config.json, with keys relative to their folder. Those that
  /// hold tensors are first.
  const std::vector<ObjectInfo>& files() const { return files_; }
  /// The file to open in that folder, or empty to open the folder itself.
  const std::string& entry() const { return entry_; }
  uint64_t file_bytes() const;
  /// A name for a file system, equal for equal content.
  std::string fixture_name() const;

  /// Generates or copies every file into `destination`. Index files go last.
  void write_to(const Location& destination, Progress& progress) const;

  /// The row-major bytes of a whole tensor, got without the planner. Safetensors only.
  void read_tensor(const std::string& name, MutableBytes out) const;

 private:
  void generate_file(size_t position, const Location& file, Progress& progress) const;

  IoContext io_;
  std::optional<Model> model_;
  std::vector<ModelFile> model_files_;
  Checkpoint checkpoint_;
  Location folder_;
  std::vector<ObjectInfo> files_;
  std::string entry_;
};

}  // namespace headrace::bench
