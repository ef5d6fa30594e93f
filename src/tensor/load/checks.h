#pragma once

#include <map>

#include "tensor/load/destinations.h"
#include "tensor/planner.h"
#include "tensor/verifier.h"

namespace headrace::loading {

/// One rank's part in checking a load. Whoever reads bytes computes their CRC, and the parts of a
/// record or object that several ranks read are put together at the end.
class Checks {
 public:
  /// Computes the CRCs of one read, whose bytes come in order.
  class Meter {
   public:
    Meter(const Checks& checks, Range read);
    void add(Address address, Bytes bytes);

   private:
    const Checks& checks_;
    const Range read_;
    std::vector<Range>::const_iterator region_;
    std::optional<CrcPart> part_;
  };

  /// Without a `verifier` nothing is checked. `sharers` are the ranks that read for each other.
  Checks(const Checkpoint& checkpoint, Verifier* verifier, Peers* sharers, Job& job)
      : checkpoint_(checkpoint), verifier_(verifier), sharers_(sharers), job_(job) {}

  bool enabled() const { return verifier_ != nullptr; }

  /// Expects the records of `pieces`, and has `destinations` take the CRCs that follow them.
  /// Collective.
  void expect_records(std::span<const Piece> pieces, Destinations& destinations);
  /// Watches the objects without records that `spans` cover, but for their headers.
  void watch_objects(std::span<const Span> spans);
  /// Adds the objects that the verifier watches, of those that `spans` touch.
  void add_watched_objects(std::span<const Span> spans);
  /// Must be told of this rank's reads, in order. Beside the first of each such object it asks the
  /// store for the CRC, and beside the very first of all ranks it reads the header.
  void notice(Range read);
  /// Once the destinations are full. Collective.
  void finish();

 private:
  using Descriptor = std::array<std::byte, Verifier::kDescriptorBytes>;

  void ask_store();

  const Checkpoint& checkpoint_;
  Verifier* const verifier_;
  Peers* const sharers_;
  Job& job_;
  std::vector<Range> regions_;                 ///< Sorted and disjoint.
  std::map<Address, Descriptor> descriptors_;  ///< By the start of their records.
  std::map<uint32_t, Address> header_ends_;    ///< Of the watched objects.
  std::optional<uint32_t> last_object_;
  Inbox<Address> first_reads_;
  size_t unanswered_ = 0;  ///< Under the job's lock.
};

}  // namespace headrace::loading
