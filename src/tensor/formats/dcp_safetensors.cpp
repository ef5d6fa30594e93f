#include "tensor/formats/dcp_safetensors.h"

#include <zstd.h>

#include <algorithm>

#include "base/error.h"
#include "base/parallel.h"
#include "tensor/formats/safetensors.h"
#include "tensor/formats/sparse_object.h"

namespace headrace {
namespace {

/// They mostly wait for the store.
constexpr int kHeaderThreads = 32;
/// About what the header takes for one tensor, with its name in the metadata too.
constexpr uint64_t kHeaderBytesPerTensor = 256;

struct BareChunk {
  const std::string* name = nullptr;
  DType dtype = DType::kU8;
  StoredChunk* chunk = nullptr;
};

/// Under zstd, torch writes an empty frame for each tensor, and the safetensors uncompressed.
size_t empty_frame_bytes(std::string_view head) {
  constexpr size_t kEmptyFrameBytes = 16;
  for (size_t skipped = 0;;) {
    const std::string_view frame = head.substr(skipped, kEmptyFrameBytes);
    const size_t size = ZSTD_findFrameCompressedSize(frame.data(), frame.size());
    if (ZSTD_isError(size) != 0) return skipped;
    skipped += size;
  }
}

void locate_in_file(Store& store, const ObjectInfo& object, std::span<const BareChunk> chunks,
                    const IoContext& io) {
  uint64_t start = 0;
  for (const BareChunk& bare : chunks) start = std::max(start, bare.chunk->offset);
  if (start >= object.size) return;
  SparseObject file(store, {&object, {0, object.size}}, "", io);
  std::string_view head = file.at(
      {start, std::min(4 * kKiB + kHeaderBytesPerTensor * chunks.size(), object.size - start)});
  const size_t skipped = empty_frame_bytes(head);
  head.remove_prefix(skipped);
  start += skipped;
  // An archive can be as long as its elements by chance, if it is compressed.
  if (head.size() < 9 || head.substr(7, 2) != std::string_view("\0{", 2)) return;

  const uint64_t size = object.size - start;
  const Checkpoint stored =
      parse_safetensors(file.at({start, safetensors_data_offset(head, size)}), size);
  const std::string* previous = nullptr;
  for (const auto& [name, dtype, chunk] : chunks) {
    if (std::exchange(previous, name) == name) {
      fail(ErrorKind::kInvalidData,
           "one rank had several shards of '{}', and torch's safetensors format kept only the last",
           *name);
    }
    const auto found = stored.index.tensors.find(*name);
    if (found == stored.index.tensors.end() || found->second.dtype != dtype ||
        found->second.shape != chunk->box.shape) {
      fail(ErrorKind::kInvalidData,
           "it lacks '{}' as the metadata describes it; are the files from different saves?",
           *name);
    }
    const StoredChunk& place = found->second.chunks.front();
    *chunk = {chunk->box, chunk->object, start + place.offset, place.strides};
  }
}

}  // namespace

void locate_safetensors_chunks(Checkpoint& checkpoint, const IoContext& io) {
  std::map<uint32_t, std::vector<BareChunk>> by_object;
  for (auto& [name, tensor] : checkpoint.index.tensors) {
    for (StoredChunk& chunk : tensor.chunks) {
      if (chunk.archive_size != byte_count(tensor.dtype, chunk.box.shape)) continue;
      by_object[chunk.object].push_back({&name, tensor.dtype, &chunk});
    }
  }
  std::vector<uint32_t> objects;
  objects.reserve(by_object.size());
  for (const auto& [object, chunks] : by_object) objects.push_back(object);
  Store& store = *checkpoint.location.store;
  parallel_for(objects.size(), kHeaderThreads, [&](size_t i) {
    const ObjectInfo& object = checkpoint.index.objects[objects[i]];
    with_context(store.url(object.key),
                 [&] { locate_in_file(store, object, by_object.at(objects[i]), io); });
  });
}

}  // namespace headrace
