#include "tensor/load/staging.h"

#include <cstring>

namespace headrace::loading {
namespace {

/// Enough to spread the cost of a commit; while it lasts, its blocks are out of use.
constexpr size_t kMostBlocksPerCommit = 16;

/// Where `box` starts among the row-major elements of `whole`, if it is one run of them.
std::optional<int64_t> start_of_run_in(const Box& whole, const Box& box) {
  const Shape strides = row_major_strides(whole.shape);
  int64_t start = 0;
  bool spread = false;
  for (size_t d = 0; d < strides.size(); ++d) {
    if (spread && box.shape[d] != whole.shape[d]) return std::nullopt;
    spread = spread || box.shape[d] > 1;
    start += (box.origin[d] - whole.origin[d]) * strides[d];
  }
  return start;
}

StridedCopy row_major_copy(const Piece& piece, const Box& box) {
  return {piece.chunk, piece.dtype, box, row_major_strides(box.shape)};
}

}  // namespace

void Parcel::write(Address address, Bytes bytes) {
  for (const Part& part : parts) {
    const Range extent = part.copy.extent();
    if (extent.end <= address || extent.begin >= address + bytes.size()) continue;
    bytes_written += part.copy.apply(address, bytes, part.aside ? part.aside : block + part.offset);
  }
}

MutableBytes Parcel::run_at(Address address) const {
  if (parts.size() != 1 || parts[0].aside != nullptr) return {};
  return parts[0].copy.run_at(address, block + parts[0].offset);
}

std::byte* Staging::add(const Piece& piece, const TensorTarget& target, const StridedCopy& copy) {
  std::optional<ElementOrder> order = ElementOrder::of(piece, copy.extent());
  if (!order) {
    std::byte* const data = allocate(copy.bytes());
    whole_pieces_.push_back({piece.target, piece.box, false, data});
    return data;
  }
  missing_ += copy.bytes();
  Entry& entry = added_.emplace_back(Entry{piece, copy.footprint(), std::move(*order)});
  if (!target.flat || !entry.order.is_row_major()) return nullptr;
  entry.flat_start = start_of_run_in(target.box, piece.box);
  if (entry.flat_start && entry.footprint.depth == 0) {
    // As a vector it needs one copy for each block, not one more for a broken row at either end.
    entry.piece.box = Box::whole({element_count(piece.box.shape)});
    entry.piece.chunk = {entry.piece.box, piece.chunk.object, offset_of(copy.extent().begin), {1}};
    entry.order = *ElementOrder::of(entry.piece, copy.extent());
  }
  return nullptr;
}

void Staging::start(const PoolShape& shape) {
  entries_ = RangeIndex(std::exchange(added_, {}));
  if (empty()) return;
  pool_.emplace(shape, job_.io().stop);
  for (int i = 0; i < sink_->threads(); ++i) job_.spawn([this, i] { stage(i == 0); });
}

bool Staging::wants(Range range) const {
  bool wanted = false;
  entries_.for_each_overlapping(
      range, [&](const Entry& entry) { wanted = wanted || entry.footprint.bytes_in(range) > 0; });
  return wanted;
}

uint64_t Staging::packed_size(Range range) const {
  uint64_t size = 0;
  entries_.for_each_overlapping(range, [&](const Entry& entry) {
    size += round_up<uint64_t>(entry.footprint.bytes_in(range), sizeof(Element));
  });
  return size;
}

Parcel Staging::plan(Range range) {
  if (!pool_) return {range};
  const uint64_t limit = pool_->shape().block_bytes;
  uint64_t size = std::min(range.size(), limit);
  const auto fits = [&] { return packed_size({range.begin, range.begin + size}) <= limit; };
  // Only padding, and targets that want the same bytes, make tiles larger than their range.
  while (size > 1 && !fits()) size = size > 256 ? size / 128 * 64 : size / 2;
  const bool has_room = size > 1 || fits();

  Parcel parcel{{range.begin, range.begin + size}};
  uint64_t used = 0;
  entries_.for_each_overlapping(parcel.range, [&](const Entry& entry) {
    const int64_t first_touched = entry.order.ended_by(parcel.range.begin);
    const int64_t last_touched = entry.order.begun_before(parcel.range.end);
    const int64_t first = entry.order.begun_before(parcel.range.begin);
    const int64_t last = has_room ? std::max(entry.order.ended_by(parcel.range.end), first) : first;
    if (first < last) pack(entry, first, last, used, parcel);
    for (int64_t i = first_touched; i < first; ++i) set_aside(entry, i, parcel);
    for (int64_t i = last; i < last_touched; ++i) set_aside(entry, i, parcel);
  });
  return parcel;
}

void Staging::pack(const Entry& entry, int64_t first, int64_t last, uint64_t& used,
                   Parcel& parcel) const {
  used = round_up<uint64_t>(used, sizeof(Element));
  if (entry.flat_start) parcel.tiles.emplace_back(tile_of(entry, {}, first, last - first), used);
  for (Box& box : entry.order.boxes(first, last)) {
    const uint64_t size = byte_count(entry.piece.dtype, box.shape);
    parcel.parts.push_back({row_major_copy(entry.piece, box), used});
    if (!entry.flat_start) parcel.tiles.emplace_back(tile_of(entry, std::move(box), 0, 0), used);
    used += size;
  }
}

void Staging::set_aside(const Entry& entry, int64_t element, Parcel& parcel) {
  const Box box = entry.order.boxes(element, element + 1).front();
  const std::lock_guard lock(aside_mutex_);
  parcel.parts.push_back({row_major_copy(entry.piece, box), 0, aside_[{&entry, element}].data()});
}

Tile Staging::tile_of(const Entry& entry, Box box, int64_t first, int64_t count) {
  if (!entry.flat_start) return {entry.piece.target, std::move(box)};
  return {entry.piece.target, {{*entry.flat_start + first}, {count}}, true};
}

bool Staging::open(Parcel& parcel, const Wake* wake) {
  if (parcel.tiles.empty()) return true;
  parcel.block = pool_->take(wake);
  return parcel.block != nullptr;
}

void Staging::send(Parcel parcel) {
  if (parcel.block == nullptr) return count(parcel.bytes_written);
  full_.push(std::move(parcel));
}

void Staging::put(Address address, Bytes bytes) {
  while (!bytes.empty()) {
    Parcel parcel = plan({address, address + bytes.size()});
    const uint64_t size = parcel.range.size();
    open(parcel, nullptr);
    parcel.write(address, bytes.first(size));
    send(std::move(parcel));
    address += size;
    bytes = bytes.subspan(size);
  }
}

void Staging::stage(bool allocates) {
  const PoolShape& shape = pool_->shape();
  for (size_t i = 0; allocates && i < shape.slabs; ++i) pool_->add_slab(allocate(shape.slab_bytes));
  const size_t most =
      std::clamp<size_t>(shape.blocks() / 4 / sink_->threads(), 1, kMostBlocksPerCommit);
  while (true) {
    std::vector<Parcel> parcels = full_.take(most, job_.io().stop);
    if (parcels.empty()) return;
    std::vector<Tile> tiles;
    for (Parcel& parcel : parcels) {
      for (auto& [tile, offset] : parcel.tiles) {
        tiles.emplace_back(std::move(tile)).data = parcel.block + offset;
      }
    }
    commit(tiles);
    for (const Parcel& parcel : parcels) {
      pool_->give_back(parcel.block);
      count(parcel.bytes_written);
    }
  }
}

void Staging::count(uint64_t bytes) {
  if (bytes != 0 && missing_.fetch_sub(bytes) == bytes) job_.update([] {});
}

void Staging::finish() {
  job_.wait([&] { return missing_ == 0; });
  std::vector<Tile> tiles = std::move(whole_pieces_);
  std::byte* data = aside_.empty() ? nullptr : allocate(aside_.size() * sizeof(Element));
  for (const auto& [which, bytes] : aside_) {
    const auto [entry, element] = which;
    Box box = entry->order.boxes(element, element + 1).front();
    tiles.emplace_back(tile_of(*entry, std::move(box), element, 1)).data = data;
    data = std::ranges::copy(bytes, data).out;
  }
  if (!tiles.empty()) commit(tiles);
}

std::byte* Staging::allocate(uint64_t size) {
  const std::lock_guard lock(sink_mutex_);
  return memory_.emplace_back(sink_->allocate(size)).get();
}

void Staging::commit(std::span<const Tile> tiles) {
  const std::shared_lock lock(sink_mutex_);
  sink_->commit(tiles);
}

}  // namespace headrace::loading
