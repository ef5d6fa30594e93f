#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/formats/dcp_metadata.h"
#include "tensor/formats/sparse_object.h"
#include "tensor/save.h"

// The steps below those of save.h, for callers that bring metadata of their own.
namespace headrace {

struct DcpDataFile {
  std::string name;  ///< Relative to the folder. Empty if there was nothing to write.
  std::vector<Extent> archives;
  std::vector<Extent> tensors;
};

/// Writes one rank's items to a file that no other save names. `archives` are plain values as
/// torch.save writes them.
DcpDataFile write_dcp_data(const Location& folder, int rank,
                           std::span<const std::string_view> archives,
                           std::span<const TensorSource> tensors, const Staging& staging,
                           const SaveOptions& options, const IoContext& io);

/// A `.metadata` file as torch writes it.
std::string encode_dcp_metadata(const DcpMetadata& metadata);

/// Makes `metadata`, which names `files`, the folder's checkpoint in one step, and then removes the
/// data of the one that it replaced. Returns the URLs of old files that could not be removed.
std::vector<std::string> publish_dcp(const Location& folder, std::string_view metadata,
                                     const std::vector<std::string>& files,
                                     const SaveOptions& options, const IoContext& io);

}  // namespace headrace
