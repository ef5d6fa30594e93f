#include "tensor/load/pieces.h"

#include <map>
#include <set>

#include "base/random.h"
#include "base/text.h"
#include "base/units.h"
#include "tensor/footprint.h"
#include "tensor/formats/dcp_items.h"

namespace headrace::loading {
namespace {

void check_target(const TensorTarget& target, const Shape& shape) {
  const Box& box = target.box;
  bool inside = box.origin.size() == shape.size() && box.shape.size() == shape.size();
  for (size_t d = 0; inside && d < shape.size(); ++d) {
    inside = box.origin[d] >= 0 && box.shape[d] >= 0 && box.shape[d] <= shape[d] - box.origin[d];
  }
  if (!inside) {
    fail(ErrorKind::kUsage, "has shape {}, which holds no box of shape {} at {}",
         format_shape(shape), format_shape(box.shape), format_shape(box.origin));
  }
  if (!target.strides.empty() && target.strides.size() != shape.size()) {
    fail(ErrorKind::kUsage, "its destination needs one stride for each dimension");
  }
}

/// Finds the chunks of a tensor that may overlap a box, without a look at each.
class ChunkFinder {
 public:
  explicit ChunkFinder(const TensorInfo& tensor) : tensor_(&tensor) {
    if (tensor.chunks.size() < 2) return;
    const Shape& first = tensor.chunks.front().box.shape;
    const auto cut = std::ranges::mismatch(first, tensor.shape).in1;
    if (cut == first.end()) return;
    dimension_ = cut - first.begin();
    std::vector<Slice> slices;
    slices.reserve(tensor.chunks.size());
    for (const StoredChunk& chunk : tensor.chunks) slices.push_back({range_of(chunk.box), &chunk});
    slices_ = RangeIndex(std::move(slices));
  }

  template <typename Visit>
  void for_each_near(const Box& box, const Visit& visit) const {
    if (slices_.items().empty()) {
      std::ranges::for_each(tensor_->chunks, visit);
    } else {
      slices_.for_each_overlapping(range_of(box), [&](const Slice& slice) { visit(*slice.chunk); });
    }
  }

 private:
  struct Slice {
    Range range;
    const StoredChunk* chunk;

    Range extent() const { return range; }
  };

  Range range_of(const Box& box) const {
    const auto begin = static_cast<uint64_t>(box.origin[dimension_]);
    return {begin, begin + box.shape[dimension_]};
  }

  const TensorInfo* tensor_;
  size_t dimension_ = 0;
  RangeIndex<Slice> slices_;
};
using ChunkFinders = std::map<const TensorInfo*, ChunkFinder>;

void cut_target(const TensorIndex& index, const TensorTarget& target, size_t position,
                ChunkFinders& finders, std::vector<Piece>& pieces) {
  const auto found = index.tensors.find(target.name);
  if (found == index.tensors.end()) fail(ErrorKind::kNotFound, "not in the checkpoint");
  const TensorInfo& tensor = found->second;
  check_target(target, tensor.shape);
  int64_t missing = element_count(target.box.shape);
  const ChunkFinder& finder = finders.try_emplace(&tensor, tensor).first->second;
  finder.for_each_near(target.box, [&](const StoredChunk& chunk) {
    std::optional<Box> box = intersect(target.box, chunk.box);
    if (!box) return;
    if (chunk.object >= kMaxObjects || index.objects[chunk.object].size > kMaxObjectBytes) {
      fail(ErrorKind::kInvalidData, "past the limit of {} files of {} each",
           format_count(kMaxObjects), format_bytes(kMaxObjectBytes));
    }
    missing -= element_count(box->shape);
    pieces.push_back({position, tensor.dtype, chunk, std::move(*box)});
  });
  if (missing != 0) {
    fail(ErrorKind::kInvalidData, "its stored chunks do not cover {}; did every rank save?",
         format_box(target.box));
  }
}

Address archive_of(const StoredChunk& chunk) { return address_of(chunk.object, chunk.offset); }

struct Archive {
  StoredChunk chunk;
  DType dtype;
  bool mine = true;  ///< Whether this rank reads its header.
};
using Archives = std::map<Address, Archive>;

/// Of the ranks that need an archive, the one with the lowest hash reads its header.
void divide_archives(Archives& archives, Peers& peers) {
  std::vector<Address> mine;
  for (const auto& [address, archive] : archives) mine.push_back(address);
  const std::vector<std::string> all = peers.all_gather(encode<Address>(mine));
  for (size_t rank = 0; rank < all.size(); ++rank) {
    for (const Address address : decode<Address>(all[rank])) {
      const auto found = archives.find(address);
      if (found != archives.end() && mix(address, rank) < mix(address, peers.rank())) {
        found->second.mine = false;
      }
    }
  }
}

/// Each location travels as its archive, its offset, its record, the number of strides, and those.
void exchange_locations(Archives& archives, Peers& peers) {
  constexpr size_t kFixedWords = 7;
  std::vector<uint64_t> words;
  for (const auto& [address, archive] : archives) {
    if (!archive.mine) continue;
    const StoredChunk& chunk = archive.chunk;
    words.insert(words.end(), {address, chunk.offset, chunk.record.offset, chunk.record.size,
                               chunk.record.crc, chunk.record.crc_follows, chunk.strides.size()});
    words.insert(words.end(), chunk.strides.begin(), chunk.strides.end());
  }
  words = gather_all<uint64_t>(peers, words);
  for (const uint64_t* word = words.data(); word != words.data() + words.size();
       word += kFixedWords + word[6]) {
    const auto found = archives.find(word[0]);
    if (found == archives.end()) continue;
    StoredChunk& chunk = found->second.chunk;
    chunk.offset = word[1];
    chunk.record = {word[2], word[3], static_cast<uint32_t>(word[4]), word[5] != 0};
    chunk.strides.assign(word + kFixedWords, word + kFixedWords + word[6]);
    chunk.archive_size = 0;
  }
}

}  // namespace

std::vector<Piece> cut_into_pieces(const Checkpoint& checkpoint,
                                   std::span<const TensorTarget> targets) {
  std::vector<Piece> pieces;
  ChunkFinders finders;
  for (size_t i = 0; i < targets.size(); ++i) {
    try {
      cut_target(checkpoint.index, targets[i], i, finders, pieces);
    } catch (const Error& error) {
      fail(error.kind(), "{}: tensor '{}': {}", checkpoint.location.url(),
           printable(targets[i].name), error.what());
    }
  }
  return pieces;
}

void locate_pieces(const Checkpoint& checkpoint, std::span<Piece> pieces, Peers* peers,
                   const IoContext& io) {
  Archives archives;
  for (const Piece& piece : pieces) {
    if (piece.chunk.archive_size == 0) continue;
    archives.try_emplace(archive_of(piece.chunk), Archive{piece.chunk, piece.dtype});
  }
  if (peers != nullptr) divide_archives(archives, *peers);

  std::vector<std::pair<StoredChunk*, DType>> chunks;
  for (auto& [address, archive] : archives) {
    if (archive.mine) chunks.emplace_back(&archive.chunk, archive.dtype);
  }
  locate_chunks(checkpoint, chunks, io);

  if (peers != nullptr) exchange_locations(archives, *peers);
  for (Piece& piece : pieces) {
    if (piece.chunk.archive_size == 0) continue;
    const StoredChunk& located = archives.at(archive_of(piece.chunk)).chunk;
    if (located.box.shape != piece.chunk.box.shape ||
        located.strides.size() != piece.box.shape.size()) {
      fail(ErrorKind::kInvalidData, "{}: chunks of different shapes are stored in one place",
           checkpoint.location.url());
    }
    piece.chunk = {piece.chunk.box, located.object, located.offset, located.strides};
    piece.chunk.record = located.record;
  }
}

void load_compressed_pieces(const Checkpoint& checkpoint, std::span<const TensorTarget> targets,
                            std::span<const Piece> pieces, TileSink* tiles, uint64_t memory_budget,
                            const IoContext& io) {
  std::vector<TensorTarget> in_place;
  std::set<size_t> seen;
  for (const Piece& piece : pieces) {
    const TensorTarget& target = targets[piece.target];
    if (target.staged) {
      const auto memory = tiles->allocate(byte_count(piece.dtype, piece.box.shape));
      const TensorTarget whole{target.name, piece.box, memory.get()};
      load_compressed_chunks(checkpoint, {&whole, 1}, memory_budget, io);
      const Tile tile{piece.target, piece.box, false, memory.get()};
      tiles->commit({&tile, 1});
    } else if (seen.insert(piece.target).second) {
      in_place.push_back(target);
    }
  }
  load_compressed_chunks(checkpoint, in_place, memory_budget, io);
}

}  // namespace headrace::loading
