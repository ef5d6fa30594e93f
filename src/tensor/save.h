#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensor/checkpoint.h"
#include "tensor/load.h"

// A save is complete or invisible. Nothing here reads a source after it returns or throws.
namespace headrace {

/// One box of a tensor that a rank saves, and the memory that holds it.
struct TensorSource {
  std::string name;
  DType dtype = DType::kU8;
  Shape shape;  ///< Of the whole tensor.
  Box box;
  const std::byte* data = nullptr;  ///< The box's first element. If null, see `Staging`.
  Shape strides;                    ///< Of `data`, in elements; empty means row-major.
};

/// Supplies the sources that have no `data`, a bounded piece at a time, so that they can be
/// generated, gathered or copied from a device while earlier pieces are uploaded.
struct Staging {
  /// Fills row-major targets, each a part of one source's box. Called on the saving thread.
  std::function<void(std::span<const TensorTarget>)> fill;
  /// Where the targets should lie, such as pinned memory. If empty, the writer takes its own.
  MutableBytes memory;
};

/// What one process saves.
struct State {
  std::vector<TensorSource> tensors;
  std::map<std::string, Value, std::less<>> values;  ///< Plain values, by flat name.
  /// The nesting of the whole checkpoint (see formats/structure.h). Unset means flat.
  std::optional<Value> structure;
  std::map<std::string, std::string> metadata;  ///< Only safetensors keeps it.
  Staging staging;
};

struct SaveOptions {
  /// Whether to replace a checkpoint. The old one stays loadable until the new one is whole.
  bool overwrite = false;
  /// The most memory taken for sources that cannot be sent from where they lie.
  uint64_t memory_budget = 128 * kMiB;
  /// Whether local files reach the disk before the save counts as complete.
  bool sync = true;
  /// Whether uploads carry checksums, which the store checks.
  bool verify = true;
};

/// Saves from one process; the one-file formats need whole tensors. `location` is the file itself
/// or, for DCP or if it ends in '/', a folder.
void save_checkpoint(const Location& location, Format format, const State& state,
                     const SaveOptions& options, const IoContext& io);

/// Saves a torch.save file around a finished `pickle`, which names `storages` by their positions.
void save_torch_pickle(const Location& location, std::string_view pickle,
                       std::span<const TensorSource> storages, const Staging& staging,
                       const SaveOptions& options, const IoContext& io);

// Several ranks save one DCP checkpoint in three steps.

/// One rank, first: throws if `folder` holds a checkpoint that this save may not replace.
void check_dcp_destination(const Location& folder, const SaveOptions& options, const IoContext& io);

/// Every rank: writes its boxes and values, which no other rank may also write, to a file with a
/// fresh name. Returns a receipt, which is binary, for `commit_dcp`.
std::string write_dcp_part(const Location& folder, int rank, const State& state,
                           const SaveOptions& options, const IoContext& io);

/// One rank, last: checks that the parts cover every tensor, publishes the metadata in one step,
/// and then removes the files of the checkpoint that it replaced.
void commit_dcp(const Location& folder, std::span<const std::string> receipts,
                const std::optional<Value>& structure, const SaveOptions& options,
                const IoContext& io);

}  // namespace headrace
