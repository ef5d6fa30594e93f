#pragma once

#include <optional>
#include <span>
#include <string>

#include "tensor/checkpoint.h"

namespace headrace {

/// One box of a stored tensor that a rank wants, and the memory that receives it.
struct TensorTarget {
  std::string name;
  Box box;
  std::byte* data = nullptr;  ///< Where the box's first element goes, in the stored dtype.
  Shape strides;              ///< Of the destination, in elements; empty means row-major.
};

/// The processes of one host that load together and share their reads.
struct HostGroup {
  std::string id;  ///< A `random_token` that all members were given, fresh for each load.
  int rank = 0;    ///< Within the group.
  int size = 1;
};

struct LoadOptions {
  /// Reads are merged over a gap while the bytes read stay within this multiple of those needed.
  /// Unset lets the planner weigh the cost of a request against the cost of a byte.
  std::optional<double> over_read_limit;
  /// The largest single request; unset is chosen from the store and the size of the job.
  std::optional<uint64_t> read_size;
  /// Unset is chosen from the store.
  std::optional<int> requests_in_flight;
  /// The most memory that a rank takes beyond its destinations.
  uint64_t memory_budget = 128 * kMiB;
};

struct LoadStats {
  uint64_t bytes_needed = 0;     ///< The size of this rank's boxes.
  uint64_t bytes_read = 0;       ///< From the store, by this rank.
  uint64_t num_reads = 0;        ///< Requests to the store, by this rank.
  uint64_t bytes_exchanged = 0;  ///< Received from other ranks.
  uint64_t retries = 0;
};

/// Fills every target. With a `group` the call is collective, and each byte leaves the store once
/// for the whole group. Nothing is written to a target after the call returns or throws.
LoadStats load_tensors(const Checkpoint& checkpoint, std::span<const TensorTarget> targets,
                       const LoadOptions& options, const std::optional<HostGroup>& group,
                       const IoContext& io);

}  // namespace headrace
