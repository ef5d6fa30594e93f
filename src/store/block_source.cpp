#include "store/block_source.h"

#include <algorithm>
#include <mutex>

#include "base/buffer.h"

namespace headrace {
namespace {

/// Half of the memory is on its way to the store, and one block may wait in an unfinished part.
constexpr uint64_t kBlocksInOrder = 8;
/// The rest is filled at once, since each fill may cost a round trip to another store.
constexpr size_t kBlocksInOneFill = 3;
/// Checksums and uploads take turns at this grain, so that neither waits long for the other.
constexpr uint64_t kInOrderStepBytes = 4 * kMiB;

/// Blocks, each of which comes back when the store has sent it. Taking one never waits, since the
/// store may hold blocks until it has a whole part.
class ReturningBlocks : public std::enable_shared_from_this<ReturningBlocks> {
 public:
  ReturningBlocks(MutableBytes memory, uint64_t block_bytes) : block_bytes_(block_bytes) {
    for (; memory.size() >= block_bytes; memory = memory.subspan(block_bytes)) {
      free_.push_back(memory.data());
    }
  }

  bool has_free() {
    const std::lock_guard lock(mutex_);
    return !free_.empty();
  }

  std::shared_ptr<std::byte> take() {
    const std::lock_guard lock(mutex_);
    if (free_.empty()) free_.push_back(owned_.emplace_back(block_bytes_).data());
    std::byte* block = free_.back();
    free_.pop_back();
    return {block, [blocks = shared_from_this()](std::byte* sent) {
              const std::lock_guard relock(blocks->mutex_);
              blocks->free_.push_back(sent);
            }};
  }

 private:
  const uint64_t block_bytes_;
  std::mutex mutex_;
  std::vector<std::byte*> free_;
  std::vector<Buffer> owned_;
};

}  // namespace

void append_in_order(ObjectWriter& writer, BlockSource& source) {
  const uint64_t block_bytes = source.memory().size() / kBlocksInOrder / kKiB * kKiB;
  const auto blocks = std::make_shared<ReturningBlocks>(source.memory(), block_bytes);
  const uint64_t step = std::max(block_bytes, kInOrderStepBytes);
  for (uint64_t offset = 0; offset < source.size();) {
    // Each with its block, if it lies in one.
    std::vector<std::pair<Bytes, std::shared_ptr<const void>>> placed;
    for (size_t i = 0; i < kBlocksInOneFill && offset < source.size(); ++i) {
      if (i > 0 && !blocks->has_free()) break;
      const std::shared_ptr<std::byte> block = blocks->take();
      std::vector<Bytes> pieces;
      offset += source.place(offset, std::min(step, source.size() - offset),
                             {block.get(), block_bytes}, pieces);
      for (const Bytes piece : pieces) {
        const bool in_block =
            piece.data() >= block.get() && piece.data() < block.get() + block_bytes;
        placed.emplace_back(piece, in_block ? block : nullptr);
      }
    }
    source.fill();
    for (auto& [piece, block] : placed) writer.append(piece, std::move(block));
  }
}

}  // namespace headrace
