#include "tensor/load/introduction.h"

#include <bit>

#include "base/random.h"
#include "base/version.h"
#include "tensor/footprint.h"

namespace headrace::loading {
namespace {

struct Introduction {
  uint64_t build;
  uint64_t files;
  uint64_t options;
  Needs needs;
};

uint64_t hash_files(const Checkpoint& checkpoint) {
  uint64_t hash = 0;
  for (const ObjectInfo& object : checkpoint.index.objects) {
    hash = mix(mix(hash, object.size), hash_text(object.version));
  }
  for (const auto& [name, tensor] : checkpoint.index.tensors) {
    hash = mix(mix(hash, hash_text(name)), static_cast<uint64_t>(tensor.dtype));
    for (const int64_t size : tensor.shape) hash = mix(hash, size);
    for (const StoredChunk& chunk : tensor.chunks) {
      hash = mix(hash, address_of(chunk.object, chunk.offset));
    }
  }
  return hash;
}

uint64_t hash_options(const LoadOptions& options) {
  uint64_t hash = std::bit_cast<uint64_t>(options.over_read_limit.value_or(0));
  hash = mix(mix(hash, options.read_size.value_or(0)), options.requests_in_flight.value_or(0));
  return mix(mix(hash, options.memory_budget), options.verify);
}

struct Comparison {
  const Peers& peers;
  std::string_view rank_word;
  const Checkpoint& checkpoint;

  void expect(bool same, size_t rank, ErrorKind kind, std::string_view problem) const {
    if (same) return;
    throw PeerError(kind, fmt::format("{}: {}s {} and {} {}", checkpoint.location.url(), rank_word,
                                      peers.rank(), rank, problem));
  }
};

}  // namespace

Needs introduce(Peers& peers, std::string_view rank_word, const Checkpoint& checkpoint,
                const LoadOptions& options, Needs mine) {
  const Comparison comparison{peers, rank_word, checkpoint};
  const Introduction own{hash_text(version()), hash_files(checkpoint), hash_options(options), mine};
  const std::vector<std::string> messages = peers.all_gather(encode_one(own));
  for (size_t rank = 0; rank < messages.size(); ++rank) {
    const auto theirs = decode_one<Introduction>(messages[rank]);
    comparison.expect(own.build == theirs.build, rank, ErrorKind::kUsage,
                      "run different versions of Headrace");
    comparison.expect(own.files == theirs.files, rank, ErrorKind::kChanged,
                      "see different files; give all the same URL, and load once it is complete");
    comparison.expect(own.options == theirs.options, rank, ErrorKind::kUsage,
                      "were given different load options; give all the same");
    mine.locates |= theirs.needs.locates;
    mine.lacks_ranges |= theirs.needs.lacks_ranges;
  }
  return mine;
}

void compare_plans(Peers& peers, std::string_view rank_word, const Checkpoint& checkpoint,
                   uint64_t hash) {
  const Comparison comparison{peers, rank_word, checkpoint};
  const std::vector<uint64_t> hashes = gather_all<uint64_t>(peers, {&hash, 1});
  for (size_t rank = 0; rank < hashes.size(); ++rank) {
    comparison.expect(hashes[rank] == hash, rank, ErrorKind::kUsage,
                      "planned different reads; install the same build of Headrace for all");
  }
}

}  // namespace headrace::loading
