#pragma once

#include <string>
#include <vector>

#include "store/store.h"

// Blocking conveniences over Store.
namespace headrace {

struct ReadResult {
  ObjectInfo object;
  std::string bytes;
};

/// Reads into a string. A reply longer than `max_bytes` is refused with kInvalidData before memory
/// is taken.
ReadResult read_bytes(Store& store, ReadRequest request, uint64_t max_bytes, const IoContext& io);

/// As `read_bytes` for each request, many in flight. Results are in the order of the requests.
std::vector<ReadResult> read_many(Store& store, std::vector<ReadRequest> requests,
                                  uint64_t max_bytes_each, const IoContext& io);

/// Fills `destination` from `offset` of that version of the object, with parallel ranged reads.
void read_into(Store& store, const ObjectInfo& object, uint64_t offset, MutableBytes destination,
               const IoContext& io);

/// Every page of a listing, joined.
ListPage list_all(Store& store, ListRequest request, const IoContext& io);

ObjectInfo write_bytes(Store& store, const std::string& key, Bytes bytes,
                       const WriteOptions& options, const IoContext& io);

/// Streams one object to another store in bounded memory, checking what its store states of it.
ObjectInfo copy_object(Store& source, const ObjectInfo& object, const Location& destination,
                       const WriteOptions& options, const IoContext& io);

}  // namespace headrace
