#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensor/checkpoint.h"
#include "tensor/load.h"
#include "tensor/source.h"

// A save is complete or invisible. Nothing here reads a source after it returns or throws.
namespace headrace {

/// What one process saves.
struct State {
  std::vector<TensorSource> tensors;
  std::map<std::string, Value, std::less<>> values;  ///< Plain values, by flat name.
  /// The nesting of the whole checkpoint (see formats/structure.h). Unset means flat.
  std::optional<Value> structure;
  std::map<std::string, std::string> metadata;  ///< Only safetensors keeps it.
  Staging staging;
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
/// reads it back, and then removes the files of the checkpoint that it replaced.
void commit_dcp(const Location& folder, std::span<const std::string> receipts,
                const std::optional<Value>& structure, const SaveOptions& options,
                const IoContext& io);

}  // namespace headrace
