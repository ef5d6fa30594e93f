#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tensor/checkpoint.h"
#include "tensor/formats/folder.h"
#include "tensor/formats/structure.h"

namespace headrace {

// The modules of the classes that the metadata names.
inline constexpr std::string_view kDcpModule = "torch.distributed.checkpoint.metadata.";
inline constexpr std::string_view kDcpStorageInfo =
    "torch.distributed.checkpoint.filesystem._StorageInfo";

/// What a `.metadata` file says. No chunk is located, and chunks may leave gaps or overlap.
struct DcpMetadata {
  /// Relative to the folder. A chunk's or value's `object` is a position here.
  std::vector<std::string> files;
  std::map<std::string, TensorInfo, std::less<>> tensors;
  std::map<std::string, StoredValue, std::less<>> values;
  NamedPaths paths;  ///< Of every tensor and value.
};

DcpMetadata parse_dcp_metadata(std::string_view bytes);

/// Throws kInvalidData unless the chunks of each tensor cover every element exactly once.
void check_tiling(const DcpMetadata& metadata);

Checkpoint open_dcp(const Folder& folder, const IoContext& io);

}  // namespace headrace
