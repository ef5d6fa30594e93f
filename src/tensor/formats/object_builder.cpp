#include "tensor/formats/object_builder.h"

#include <libdeflate.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "base/buffer.h"
#include "base/error.h"
#include "tensor/formats/row_major.h"

namespace headrace {
namespace {

/// Half of the budget is on its way to the store, and one block is being filled.
constexpr uint64_t kBlocksInBudget = 8;
constexpr uint64_t kStagedAlignment = 64;
/// Checksums and uploads take turns at this grain, so that neither waits long for the other.
constexpr uint64_t kSendBytes = 4 * kMiB;

bool can_send_in_place(const TensorSource& source) {
  return source.data != nullptr &&
         (source.strides.empty() || is_row_major(source.box.shape, source.strides));
}

/// Staging blocks, each of which comes back when the store has sent it. Taking one never waits,
/// since the store may hold blocks until it has a whole part; the store's own limit on bytes in
/// flight is what bounds their number.
class BlockRing : public std::enable_shared_from_this<BlockRing> {
 public:
  BlockRing(MutableBytes memory, uint64_t block_bytes) : block_bytes_(block_bytes) {
    for (; memory.size() >= block_bytes; memory = memory.subspan(block_bytes)) {
      free_.push_back(memory.data());
    }
  }

  uint64_t block_bytes() const { return block_bytes_; }

  std::shared_ptr<std::byte> take() {
    const std::lock_guard lock(mutex_);
    if (free_.empty()) free_.push_back(owned_.emplace_back(block_bytes_).data());
    std::byte* block = free_.back();
    free_.pop_back();
    return {block, [ring = shared_from_this()](std::byte* sent) {
              const std::lock_guard relock(ring->mutex_);
              ring->free_.push_back(sent);
            }};
  }

 private:
  const uint64_t block_bytes_;
  std::mutex mutex_;
  std::vector<std::byte*> free_;
  std::vector<Buffer> owned_;
};

}  // namespace

/// One run of `write`. Pieces queue behind the open block until it is full, so that many small
/// tensors are staged by one call.
class ObjectBuilder::Upload {
 public:
  Upload(const ObjectBuilder& object, const Staging& staging, std::shared_ptr<BlockRing> ring,
         std::unique_ptr<ObjectWriter> writer, const IoContext& io)
      : object_(object),
        staging_(staging),
        ring_(std::move(ring)),
        writer_(std::move(writer)),
        io_(io),
        crcs_(object.tensors_.size()) {}

  void run() {
    for (size_t i = 0; i < object_.tensors_.size(); ++i) {
      const TensorSource& source = object_.tensors_[i];
      queue_.push_back({i});
      if (can_send_in_place(source)) {
        queue_.push_back({i, Bytes(source.data, byte_count(source.dtype, source.box.shape))});
      } else {
        for_each_slab(source.dtype, source.box, ring_->block_bytes(),
                      [&](const Box& slab) { stage(i, slab); });
      }
    }
    queue_.push_back({object_.tensors_.size()});
    flush();
    writer_->commit();
  }

 private:
  struct Piece {
    size_t tensor = 0;
    std::optional<Bytes> elements;  ///< Unset for the header before the tensor.
    bool staged = false;
  };

  void stage(size_t tensor, const Box& slab) {
    const TensorSource& source = object_.tensors_[tensor];
    const uint64_t size = byte_count(source.dtype, slab.shape);
    if (!block_ || used_ + size > ring_->block_bytes()) {
      flush();
      block_ = ring_->take();
    }
    std::byte* place = block_.get() + used_;
    used_ = round_up(used_ + size, kStagedAlignment);
    queue_.push_back({tensor, Bytes(place, size), true});
    if (source.data != nullptr) {
      const int64_t offset = byte_offset(source.dtype, source.box, source.strides, slab.origin);
      copy_elements(source.dtype, slab.shape, source.data + offset, source.strides, place,
                    row_major_strides(slab.shape));
    } else if (staging_.fill) {
      targets_.push_back({source.name, slab, place});
    } else {
      fail(ErrorKind::kUsage, "tensor '{}' has no data", source.name);
    }
  }

  void flush() {
    throw_if_stopped(io_.stop);
    if (!targets_.empty()) staging_.fill(targets_);
    for (const Piece& piece : queue_) {
      if (piece.elements) {
        send_elements(piece.tensor, *piece.elements, piece.staged ? block_ : nullptr);
      } else {
        send_header(object_.headers_[piece.tensor]);
      }
    }
    targets_.clear();
    queue_.clear();
    block_.reset();
    used_ = 0;
  }

  void send_elements(size_t tensor, Bytes rest, const std::shared_ptr<const void>& owner) {
    while (!rest.empty()) {
      throw_if_stopped(io_.stop);
      const Bytes next = rest.first(std::min(rest.size(), kSendBytes));
      uint32_t& crc = crcs_[tensor];
      if (object_.has_crcs_) crc = libdeflate_crc32(crc, next.data(), next.size());
      writer_->append(next, owner);
      rest = rest.subspan(next.size());
    }
  }

  void send_header(const Header& header) {
    if (header.bytes.empty()) return;
    const auto bytes = std::make_shared<std::string>(header.bytes);
    for (const auto& [position, tensor] : header.crcs) {
      std::memcpy(bytes->data() + position, &crcs_[tensor], sizeof(uint32_t));
    }
    writer_->append(bytes_of(*bytes), bytes);
  }

  const ObjectBuilder& object_;
  const Staging& staging_;
  const std::shared_ptr<BlockRing> ring_;
  const std::unique_ptr<ObjectWriter> writer_;
  const IoContext& io_;
  std::vector<uint32_t> crcs_;
  std::vector<Piece> queue_;
  std::vector<TensorTarget> targets_;
  std::shared_ptr<std::byte> block_;
  uint64_t used_ = 0;
};

void ObjectBuilder::add_bytes(std::string_view bytes) {
  headers_.back().bytes += bytes;
  size_ += bytes.size();
}

size_t ObjectBuilder::add_tensor(TensorSource source) {
  size_ += byte_count(source.dtype, source.box.shape);
  tensors_.push_back(std::move(source));
  headers_.emplace_back();
  return tensors_.size() - 1;
}

void ObjectBuilder::add_crc(size_t tensor) {
  has_crcs_ = true;
  headers_.back().crcs.push_back({headers_.back().bytes.size(), tensor});
  add_bytes(std::string(sizeof(uint32_t), '\0'));
}

void ObjectBuilder::write(const Location& location, const Staging& staging,
                          const SaveOptions& options, const IoContext& io) const {
  uint64_t staged_bytes = 0;
  for (const TensorSource& source : tensors_) {
    if (can_send_in_place(source)) continue;
    staged_bytes += round_up(byte_count(source.dtype, source.box.shape), kStagedAlignment);
  }
  const uint64_t budget = staging.memory.empty() ? options.memory_budget : staging.memory.size();
  const uint64_t block_bytes = std::max(std::min(budget / kBlocksInBudget, staged_bytes), kKiB) /
                               kStagedAlignment * kStagedAlignment;
  WriteOptions settings{.size_hint = size_, .overwrite = options.overwrite, .sync = options.sync};
  if (staged_bytes > budget / 2) settings.max_bytes_in_flight = budget / 2;
  Upload(*this, staging, std::make_shared<BlockRing>(staging.memory, block_bytes),
         location.store->write(location.key, settings, io), io)
      .run();
}

TensorSource source_of(std::string_view bytes) {
  const Shape shape = {std::ssize(bytes)};
  return {.shape = shape, .box = Box::whole(shape), .data = bytes_of(bytes).data()};
}

}  // namespace headrace
