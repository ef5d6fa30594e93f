#pragma once

#include <span>
#include <vector>

#include "tensor/load.h"
#include "tensor/load/peers.h"

namespace headrace::loading {

/// The part of one target that one stored chunk holds.
struct Piece {
  size_t target = 0;
  DType dtype = DType::kU8;
  StoredChunk chunk;
  Box box;
};

/// Checks the targets against the checkpoint and cuts them along its chunks.
std::vector<Piece> cut_into_pieces(const Checkpoint& checkpoint,
                                   std::span<const TensorTarget> targets);

/// Locates the chunks of `pieces`. With `peers` it is collective, and a header that several ranks
/// need is read by one.
void locate_pieces(const Checkpoint& checkpoint, std::span<Piece> pieces, Peers* peers,
                   const IoContext& io);

/// Fills pieces of compressed chunks. Each rank reads such a chunk whole, and on its own.
void load_compressed_pieces(const Checkpoint& checkpoint, std::span<const TensorTarget> targets,
                            std::span<const Piece> pieces, TileSink* tiles, uint64_t memory_budget,
                            const IoContext& io);

}  // namespace headrace::loading
