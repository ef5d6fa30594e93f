#include "bench/workloads/checkpoint/whole_tensor.h"

#include <algorithm>

#include "base/buffer.h"
#include "base/error.h"
#include "store/operations.h"

namespace headrace::bench {
namespace {

/// Puts the stored bytes of one chunk in their places in the whole tensor.
struct ChunkCopy {
  const StoredChunk& chunk;
  DType dtype;
  Bytes stored;
  MutableBytes whole;
  const Shape& whole_strides;

  /// From dimension `d` inwards. `from` and `to` count elements.
  void copy(size_t d, int64_t from, int64_t to) const {
    const Box& box = chunk.box;
    if (d == box.shape.size()) return copy_run(from, to, 1);
    to += box.origin[d] * whole_strides[d];
    if (d + 1 == box.shape.size() && chunk.strides[d] == 1) return copy_run(from, to, box.shape[d]);
    for (int64_t i = 0; i < box.shape[d]; ++i) {
      copy(d + 1, from + i * chunk.strides[d], to + i * whole_strides[d]);
    }
  }

  void copy_run(int64_t from, int64_t to, int64_t count) const {
    std::ranges::copy(stored.subspan(byte_count(dtype, {from}), byte_count(dtype, {count})),
                      whole.subspan(byte_count(dtype, {to})).begin());
  }
};

/// How many elements lie from the chunk's first to its last.
int64_t extent_of(const StoredChunk& chunk) {
  int64_t extent = 1;
  for (size_t d = 0; d < chunk.strides.size(); ++d) {
    extent += (chunk.box.shape[d] - 1) * chunk.strides[d];
  }
  return extent;
}

/// Cuts a chunk down to its part of `box`, and counts its origin from that of `box`.
void narrow_chunk(StoredChunk& chunk, DType dtype, const Box& box) {
  Box common = intersect(chunk.box, box).value();
  int64_t skipped = 0;
  for (size_t d = 0; d < box.shape.size(); ++d) {
    skipped += (common.origin[d] - chunk.box.origin[d]) * chunk.strides[d];
    common.origin[d] -= box.origin[d];
  }
  chunk.offset += byte_count(dtype, {skipped});
  chunk.box = std::move(common);
}

}  // namespace

void read_whole_tensor(const Checkpoint& checkpoint, const std::string& name, MutableBytes out,
                       const IoContext& io) {
  read_tensor_box(checkpoint, name, Box::whole(checkpoint.index.tensors.at(name).shape), out, io);
}

void read_tensor_box(const Checkpoint& checkpoint, const std::string& name, const Box& box,
                     MutableBytes out, const IoContext& io) {
  TensorInfo tensor = checkpoint.index.tensors.at(name);
  std::erase_if(tensor.chunks, [&](const StoredChunk& each) { return !intersect(each.box, box); });
  std::vector<std::pair<StoredChunk*, DType>> chunks;
  chunks.reserve(tensor.chunks.size());
  for (StoredChunk& chunk : tensor.chunks) chunks.emplace_back(&chunk, tensor.dtype);
  locate_chunks(checkpoint, chunks, io);

  // The memory may still hold the right bytes from an earlier use.
  std::ranges::fill(out, std::byte{0});
  const Shape strides = row_major_strides(box.shape);
  for (StoredChunk& chunk : tensor.chunks) {
    if (chunk.compressed) {
      fail(ErrorKind::kUsage,
           "{}: is compressed, and cannot be verified; benchmark a copy made "
           "with `headrace convert`",
           checkpoint.location.url());
    }
    narrow_chunk(chunk, tensor.dtype, box);
    const Buffer stored(byte_count(tensor.dtype, {extent_of(chunk)}));
    read_into(*checkpoint.location.store, checkpoint.index.objects[chunk.object], chunk.offset,
              stored.bytes(), io);
    ChunkCopy{chunk, tensor.dtype, stored.bytes(), out, strides}.copy(0, 0, 0);
  }
}

}  // namespace headrace::bench
