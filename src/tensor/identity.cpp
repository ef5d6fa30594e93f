#include "tensor/identity.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/random.h"
#include "store/operations.h"

namespace headrace {
namespace {

constexpr uint64_t kSampleBytes = 1024;
constexpr size_t kMaxSamplesOfAKind = 2048;

uint64_t hash_layout(const Checkpoint& checkpoint) {
  uint64_t hash = 0;
  for (const ObjectInfo& object : checkpoint.index.objects) hash = mix(hash, object.size);
  for (const auto& [name, tensor] : checkpoint.index.tensors) {
    hash = mix(mix(hash, hash_text(name)), static_cast<uint64_t>(tensor.dtype));
    for (const int64_t size : tensor.shape) hash = mix(hash, size);
    for (const StoredChunk& chunk : tensor.chunks) {
      hash = mix(mix(mix(hash, chunk.object), chunk.offset), chunk.record.crc);
    }
  }
  for (const auto& [name, value] : checkpoint.values) hash = mix(hash, hash_text(name));
  return hash;
}

void expect_same_files(bool same, const OpenedBy& a, const OpenedBy& b) {
  if (same) return;
  fail(ErrorKind::kChanged,
       "{}: {} and {} see different files{}; give all the same checkpoint, and load once it is "
       "complete",
       a.identity.url, a.rank, b.rank,
       a.identity.url == b.identity.url ? "" : fmt::format(" (the latter {})", b.identity.url));
}

/// The middle of `length` bytes from `offset`.
ReadRequest sample_of(const ObjectInfo& object, uint64_t offset, uint64_t length) {
  const uint64_t taken = std::clamp<uint64_t>(length, 1, kSampleBytes);
  return {object.key, offset + (length - std::min(length, taken)) / 2, taken, object.version};
}

void append_evenly(std::vector<ReadRequest>& chosen, std::vector<ReadRequest> candidates) {
  const size_t count = std::min(candidates.size(), kMaxSamplesOfAKind);
  for (size_t i = 0; i < count; ++i) {
    chosen.push_back(std::move(candidates[i * candidates.size() / count]));
  }
}

}  // namespace

CheckpointIdentity identify(const Checkpoint& checkpoint) {
  const Store& store = *checkpoint.location.store;
  CheckpointIdentity identity{.url = checkpoint.location.url(),
                              .layout = hash_layout(checkpoint),
                              .remote = store.capabilities().remote};
  for (const ObjectInfo& object : checkpoint.index.objects) {
    // A remote version may be that of a whole repository, or empty. A local one names the inode.
    const uint64_t place = identity.remote ? hash_text(store.url(object.key)) : 0;
    identity.copy = mix(mix(identity.copy, place), hash_text(object.version));
  }
  return identity;
}

Sameness compare_identities(std::span<const OpenedBy> ranks) {
  std::map<int, const OpenedBy*> first_on_host;
  std::map<std::string_view, const OpenedBy*> first_at_url;
  bool one_copy = true;
  bool remote = true;
  for (const OpenedBy& each : ranks) {
    const CheckpointIdentity& identity = each.identity;
    const auto expect_same_copy = [&](const OpenedBy* first) {
      expect_same_files(first->identity.copy == identity.copy, *first, each);
    };
    expect_same_files(ranks[0].identity.layout == identity.layout, ranks[0], each);
    expect_same_copy(first_on_host.emplace(each.host, &each).first->second);
    if (identity.remote) expect_same_copy(first_at_url.emplace(identity.url, &each).first->second);
    one_copy = one_copy && ranks[0].identity.copy == identity.copy;
    remote = remote && identity.remote;
  }
  if (!one_copy) return Sameness::kCopies;
  return remote ? Sameness::kSameObjects : Sameness::kSameLocalFiles;
}

uint64_t hash_samples(const Checkpoint& checkpoint, const IoContext& io) {
  if (!checkpoint.location.store->capabilities().ranges) return 0;
  const std::vector<ObjectInfo>& objects = checkpoint.index.objects;
  std::vector<ReadRequest> of_tensors;
  for (const auto& [name, tensor] : checkpoint.index.tensors) {
    if (tensor.chunks.empty()) continue;
    // Taking the chunks in turn reaches the file of every rank that saved.
    const StoredChunk& chunk = tensor.chunks[of_tensors.size() % tensor.chunks.size()];
    const uint64_t length =
        chunk.archive_size != 0 ? chunk.archive_size : byte_count(tensor.dtype, chunk.box.shape);
    of_tensors.push_back(sample_of(objects[chunk.object], chunk.offset, length));
  }
  std::vector<ReadRequest> of_values;
  for (const auto& [name, value] : checkpoint.values) {
    if (value.archive_size == 0) continue;
    of_values.push_back(sample_of(objects[value.object], value.offset, value.archive_size));
  }
  // An archive ends with the CRCs of its records.
  std::vector<ReadRequest> of_files;
  for (const ObjectInfo& object : objects) {
    const uint64_t length = std::min(object.size, kSampleBytes);
    of_files.push_back(sample_of(object, object.size - length, length));
  }

  std::vector<ReadRequest> requests;
  append_evenly(requests, std::move(of_tensors));
  append_evenly(requests, std::move(of_values));
  append_evenly(requests, std::move(of_files));
  uint64_t hash = 0;
  for (const ReadResult& sample :
       read_many(*checkpoint.location.store, std::move(requests), kSampleBytes, io)) {
    hash = mix(hash, hash_text(sample.bytes));
  }
  return hash;
}

}  // namespace headrace
