#pragma once

#include <functional>
#include <map>

#include "tensor/footprint.h"
#include "tensor/load.h"

// From the bytes that ranks want to the requests that fetch each of them once. Nothing here does
// I/O, and no step takes time or memory for each run of a strided region.
namespace headrace {

/// The `owner` of bytes that several ranks want.
inline constexpr int64_t kShared = -1;

/// Stored bytes and who wants them.
struct Want {
  Footprint footprint;
  int64_t owner = 0;

  Range extent() const { return footprint.extent(); }
};

/// Bytes to read. Each run of the footprint is cut into requests.
struct Span {
  Footprint footprint;
  int64_t owner = 0;       ///< Who wants all of it, small pieces aside.
  uint64_t wanted = 0;     ///< The sum of the wants that it serves.
  uint64_t exchanged = 0;  ///< About how much of that goes to a rank other than the reader.
};

/// What all ranks of a load agree on before they plan.
struct LoadShape {
  StoreCapabilities store;
  int host_ranks = 1;  ///< The most ranks that share reads on one host.
  int hosts = 1;       ///< Hosts that share reads with each other.
};

/// The runs of a plan's spans, by size. The size of a request depends on all of them.
class Runs {
 public:
  void add(const Footprint& footprint) { counts_[footprint.run] += footprint.runs(); }
  uint64_t count_reads(uint64_t read_size) const;

 private:
  std::map<uint64_t, uint64_t> counts_;
};

/// `LoadOptions` with every default filled in.
struct ReadPolicy {
  /// Throws kUsage for an option that is out of range.
  ReadPolicy(const LoadOptions& options, const LoadShape& shape);

  /// The largest request in a load of these runs.
  uint64_t read_size(const Runs& runs) const;

  LoadOptions options;
  LoadShape shape;
  int requests_in_flight = 0;  ///< For each rank.
  /// The same while the store is near. It may differ between ranks, so no plan depends on it.
  int near_requests_in_flight = 0;
  uint64_t max_read = 0;
};

/// Calls its argument with every want, in order of first byte. It may be run twice.
using WantSource = std::function<void(const std::function<void(const Want&)>&)>;

/// Calls `emit` with disjoint spans that cover the wants, in order. Only wants that overlap or
/// interleave are joined.
void unite_wants(const WantSource& wants, const ReadPolicy& policy,
                 const std::function<void(const Span&)>& emit);

/// As `unite_wants`, but also reads through the gaps that the policy allows.
void plan_spans(const WantSource& wants, const ReadPolicy& policy,
                const std::function<void(const Span&)>& emit);

/// Cuts each run of `span` into the fewest requests of at most `read_size`, about equally large.
void for_each_read(const Span& span, uint64_t read_size, const std::function<void(Range)>& visit);

}  // namespace headrace
