#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/formats/sparse_object.h"
#include "tensor/source.h"

// The steps below those of save.h, for callers that bring metadata of their own.
namespace headrace {

struct DcpDataFile {
  std::string name;  ///< Relative to the folder. Empty if there was nothing to write.
  std::vector<Extent> archives;
  std::vector<Extent> tensors;
};

/// Writes some of one rank's items to a file that no other save names. `archives` are plain values
/// as torch.save writes them.
DcpDataFile write_dcp_data(const Location& folder, int rank,
                           std::span<const std::string_view> archives,
                           std::span<const TensorSource> tensors, const Staging& staging,
                           const SaveOptions& options, const IoContext& io);

/// The least size of each data file, by name.
using DcpFileEnds = std::map<std::string, uint64_t>;

/// Makes the checks that opening makes of `bytes`, and throws kInvalidData.
DcpFileEnds check_dcp_metadata(std::string_view bytes);

/// The last step of every DCP save. Checks that `metadata` would open, makes it the folder's
/// checkpoint in one step, reads it back, and then removes the data of the one that it replaced.
/// `files` are those that the save wrote, which are removed if it is refused. Returns the URLs of
/// old files that remain.
std::vector<std::string> publish_dcp(const Location& folder, std::string_view metadata,
                                     const std::vector<std::string>& files,
                                     const SaveOptions& options, const IoContext& io);

/// Removes those of a failed save's `files` that the folder's checkpoint does not name.
void discard_dcp_data(const Location& folder, const std::vector<std::string>& files,
                      const IoContext& io);

}  // namespace headrace
