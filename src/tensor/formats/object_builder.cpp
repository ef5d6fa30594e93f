#include "tensor/formats/object_builder.h"

#include <algorithm>
#include <cstring>

#include "base/buffer.h"
#include "base/error.h"
#include "store/block_source.h"
#include "store/write_object.h"
#include "tensor/formats/partial_crc.h"
#include "tensor/formats/row_major.h"
#include "tensor/strided_copy.h"

namespace headrace {
namespace {

constexpr uint64_t kStagedAlignment = 64;
/// With this many times the staged bytes, they all fit into one block.
constexpr uint64_t kMemoryForStagedByte = 8;
/// The most that is set aside for elements that are produced only for their CRC.
constexpr uint64_t kMaxCrcScratchBytes = 4 * kMiB;

bool can_send_in_place(const TensorSource& source) {
  return source.data != nullptr &&
         (source.strides.empty() || is_row_major(source.box.shape, source.strides));
}

uint64_t bytes_in(const TensorSource& source) { return byte_count(source.dtype, source.box.shape); }

}  // namespace

/// The object's bytes, for one upload.
///
/// A CRC follows its tensor, and the part that holds it may be ahead of those that hold the tensor.
/// Waiting for them would put all parts in a row, so the elements not yet seen are produced twice.
class ObjectBuilder::Blocks final : public BlockSource {
 public:
  Blocks(const ObjectBuilder& object, const Staging& staging, MutableBytes memory,
         const IoContext& io)
      : object_(object),
        staging_(staging),
        memory_(memory),
        io_(io),
        headers_(object.headers_),
        crcs_(object.has_crcs_ ? object.tensors_.size() : 0) {
    uint64_t offset = 0;
    for (size_t i = 0; i < headers_.size(); ++i) {
      starts_.push_back(offset);
      starts_.push_back(offset += headers_[i].bytes.size());
      if (i < object.tensors_.size()) offset += bytes_in(object.tensors_[i]);
    }
  }

  /// Sets memory aside for what a CRC needs out of turn. False if there is too little.
  bool allow_any_order() {
    if (memory_.size() < 2 * kMinMemoryBytes) return false;
    if (crcs_.empty()) return true;
    scratch_ = memory_.first(std::min(memory_.size() / 8, kMaxCrcScratchBytes) / kKiB * kKiB);
    memory_ = memory_.subspan(scratch_.size());
    return true;
  }

  uint64_t size() const override { return object_.size_; }
  MutableBytes memory() const override { return memory_; }

  uint64_t place(uint64_t offset, uint64_t max_length, MutableBytes block,
                 std::vector<Bytes>& pieces) override {
    MutableBytes room = block;
    uint64_t length = 0;
    while (length < max_length) {
      const size_t run = std::ranges::upper_bound(starts_, offset + length) - starts_.begin() - 1;
      const uint64_t skipped = offset + length - starts_[run];
      const uint64_t wanted =
          std::min(max_length - length, starts_[run + 1] - starts_[run] - skipped);
      const size_t index = run / 2;
      if (run % 2 == 0) {
        pieces.push_back(bytes_of(headers_[index].bytes).subspan(skipped, wanted));
        placed_headers_.push_back(index);
      } else {
        const TensorSource& source = object_.tensors_[index];
        // Filling the block to the brim would cut a row, which takes more copies.
        if (!can_send_in_place(source) && wanted > room.size() && room.size() <= block.size() / 2)
          break;
        const Bytes piece = place_elements(index, skipped, wanted, room);
        if (piece.empty() && length == 0) fail_too_wide(source);
        if (piece.empty()) break;
        pieces.push_back(piece);
      }
      length += pieces.back().size();
    }
    return length;
  }

  void fill() override {
    produce();
    for (const size_t index : std::exchange(placed_headers_, {})) {
      Header& header = headers_[index];
      // Each field is written once, before any request may read the header.
      for (const auto& [position, tensor] : std::exchange(header.crcs, {})) {
        const uint32_t crc = finish_crc(tensor);
        std::memcpy(header.bytes.data() + position, &crc, sizeof crc);
      }
    }
  }

 private:
  struct Elements {
    size_t tensor = 0;
    uint64_t offset = 0;
    Bytes bytes;
  };

  [[noreturn]] static void fail_too_wide(const TensorSource& source) {
    fail(ErrorKind::kUsage, "rows of {} {} end inside a byte; raise the memory budget",
         name_of(source.dtype), format_shape(source.box.shape));
  }

  /// Up to `wanted` bytes of a tensor, as they will be after `produce`. What is staged is taken off
  /// `room`. Empty if nothing fits.
  Bytes place_elements(size_t tensor, uint64_t offset, uint64_t wanted, MutableBytes& room) {
    const TensorSource& source = object_.tensors_[tensor];
    Bytes bytes;
    if (can_send_in_place(source)) {
      bytes = {source.data + offset, wanted};
    } else if (const auto slab = slab_at(source.dtype, source.box, offset, wanted, room.size())) {
      const uint64_t size = byte_count(source.dtype, slab->box.shape);
      stage(source, slab->box, room.data());
      bytes = room.subspan(offset - slab->offset, std::min(wanted, slab->offset + size - offset));
      room = room.subspan(round_up(size, kStagedAlignment));
    }
    if (!crcs_.empty() && !bytes.empty()) placed_elements_.push_back({tensor, offset, bytes});
    return bytes;
  }

  void stage(const TensorSource& source, const Box& slab, std::byte* place) {
    if (source.data != nullptr) {
      const int64_t offset =
          byte_distance(source.dtype, source.box.origin, slab.origin, source.strides);
      copy_elements(source.dtype, slab.shape, source.data + offset, source.strides, place,
                    row_major_strides(slab.shape));
    } else if (staging_.fill) {
      targets_.push_back({source.name, slab, place});
    } else {
      fail(ErrorKind::kUsage, "tensor '{}' has no data", source.name);
    }
  }

  void produce() {
    throw_if_stopped(io_.stop);
    if (!targets_.empty()) staging_.fill(targets_);
    for (const auto& [tensor, offset, bytes] : placed_elements_) crcs_[tensor].add(offset, bytes);
    targets_.clear();
    placed_elements_.clear();
  }

  uint32_t finish_crc(size_t tensor) {
    const PartialCrc& crc = crcs_[tensor];
    const uint64_t size = bytes_in(object_.tensors_[tensor]);
    while (crc.known() < size) {
      MutableBytes room = scratch_;
      const uint64_t wanted = std::min(crc.end_of_gap(size) - crc.known(), kMaxCrcScratchBytes);
      if (place_elements(tensor, crc.known(), wanted, room).empty())
        fail_too_wide(object_.tensors_[tensor]);
      produce();
    }
    return crc.value();
  }

  const ObjectBuilder& object_;
  const Staging& staging_;
  MutableBytes memory_;
  MutableBytes scratch_;
  const IoContext& io_;
  std::vector<Header> headers_;
  std::vector<PartialCrc> crcs_;
  /// Where headers and tensors begin, by turns, and last the object's end.
  std::vector<uint64_t> starts_;

  // Placed since the last `fill`.
  std::vector<TensorTarget> targets_;
  std::vector<Elements> placed_elements_;
  std::vector<size_t> placed_headers_;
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
    if (!can_send_in_place(source)) staged_bytes += round_up(bytes_in(source), kKiB);
  }
  Buffer own;
  MutableBytes memory = staging.memory;
  if (memory.size() < BlockSource::kMinMemoryBytes) {
    own = Buffer(std::max(
        std::min(memory.empty() ? options.memory_budget : 0, kMemoryForStagedByte * staged_bytes),
        BlockSource::kMinMemoryBytes));
    memory = own.bytes();
  }
  const bool any_order = staged_bytes > 0 && (staging.any_order || !staging.fill);
  const WriteOptions settings{.size_hint = size_,
                              .overwrite = options.overwrite,
                              .max_bytes_in_flight = memory.size() / 2,
                              .sync = options.sync,
                              .verify = options.verify};
  std::optional<Blocks> blocks;
  write_object(*location.store, location.key, settings, io, [&](ObjectWriter& writer) {
    if (any_order && blocks.emplace(*this, staging, memory, io).allow_any_order() &&
        writer.pull_from(*blocks))
      return;
    append_in_order(writer, blocks.emplace(*this, staging, memory, io));
  });
}

TensorSource source_of(std::string_view bytes) {
  const Shape shape = {std::ssize(bytes)};
  return {.shape = shape, .box = Box::whole(shape), .data = bytes_of(bytes).data()};
}

}  // namespace headrace
