#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensor/checkpoint.h"
#include "tensor/target.h"

namespace headrace {

class Verifier;

/// The processes of one host that load together and share their reads.
struct HostGroup {
  std::string id;  ///< A `random_token` that all members were given, fresh for each load.
  int rank = 0;    ///< Within the group.
  int size = 1;
  /// How long to wait for a member that is late, or that has frozen.
  double timeout_seconds = 600;
};

/// A part of a staged target, row-major and in the stored dtype.
struct Tile {
  size_t target = 0;  ///< Position among the targets.
  /// Within the stored tensor; or, if `flat`, a run of the target's own row-major elements.
  Box box;
  bool flat = false;
  const std::byte* data = nullptr;  ///< Aligned for its dtype, in memory of the sink's.
};

/// Takes the bytes of targets that cannot hold them as they are stored, such as those on a GPU or
/// of another dtype. Tiles come in any order.
class TileSink {
 public:
  virtual ~TileSink() = default;

  /// Memory for tiles, aligned to 16. All of it fits the memory budget, but for chunks that can
  /// only arrive whole: those that are compressed, or whose elements share bytes.
  virtual std::shared_ptr<std::byte> allocate(uint64_t size) = 0;
  /// The tiles' memory is used again once this returns.
  virtual void commit(std::span<const Tile> tiles) = 0;
  /// Whether it holds on to tiles until their target is whole, so that few may be under way.
  virtual bool gathers() const { return false; }
  /// How many may commit at once. No other calls overlap.
  virtual int threads() const { return 1; }
};

/// The ranks of a job on all its hosts, and the two collectives through which hosts share reads.
/// Calls come from the thread that loads. After one has thrown, no other is made.
class Cluster {
 public:
  virtual ~Cluster() = default;

  virtual int rank() const = 0;
  /// Each rank's host, numbered from zero. The ranks of a host form its `HostGroup`, in order.
  virtual std::vector<int> hosts() const = 0;
  /// `mine` is equally long on all ranks; `all` receives them in order of rank.
  virtual void all_gather(Bytes mine, MutableBytes all) = 0;
  /// Each buffer holds one part for each rank, in order.
  virtual void all_to_all(Bytes send, const std::vector<uint64_t>& send_sizes, MutableBytes receive,
                          const std::vector<uint64_t>& receive_sizes) = 0;
};

/// What a framework lends to a load.
struct LoadServices {
  TileSink* tiles = nullptr;   ///< Needed for staged targets.
  Cluster* cluster = nullptr;  ///< Makes each byte leave the store once for all hosts.
  /// Carries CRCs from one load of a checkpoint to the next. Its owner asks for those of objects.
  Verifier* verifier = nullptr;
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
  /// Whether bytes are checked against the CRCs that the file or its store states.
  bool verify = true;
  /// See `ProgressBar`. Of ranks that load together, only the first shows it.
  std::optional<bool> progress = false;
};

struct LoadStats {
  uint64_t bytes_needed = 0;     ///< The size of this rank's boxes.
  uint64_t bytes_read = 0;       ///< From the store, by this rank.
  uint64_t num_reads = 0;        ///< Requests to the store, by this rank.
  uint64_t bytes_exchanged = 0;  ///< Received from other ranks.
  uint64_t retries = 0;
  uint64_t peak_bytes_in_flight = 0;  ///< The most that this rank's open requests had asked for.
};

/// Fills every target. With a `group` the call is collective, and each byte leaves the store once
/// for the whole group; if one member fails, all do. Nothing is written to a target after the call
/// returns or throws.
LoadStats load_tensors(const Checkpoint& checkpoint, std::span<const TensorTarget> targets,
                       const LoadOptions& options, const std::optional<HostGroup>& group,
                       const IoContext& io, const LoadServices& services = {});

/// Takes the place of `load_tensors` on a rank that failed before it could call, so that the others
/// fail at once with this cause. Gives up quietly if they cannot be reached.
void abandon_load(std::string_view cause, const std::optional<HostGroup>& group,
                  const IoContext& io, Cluster* cluster = nullptr);

}  // namespace headrace
