#include "tensor/load/destinations.h"

#include "base/text.h"

namespace headrace::loading {
namespace {

/// A shorter run costs more in system calls than the copy that it saves.
constexpr uint64_t kMinDirectRun = 64 * kKiB;

}  // namespace

void Destinations::add(const Piece& piece, const TensorTarget& target) {
  with_context(fmt::format("tensor '{}'", printable(target.name)), [&] {
    Shape strides = target.strides;
    if (strides.empty())
      strides = row_major_strides((target.staged ? piece.box : target.box).shape);
    StridedCopy copy(piece.chunk, piece.dtype, piece.box, strides);
    footprints_.push_back(copy.footprint());
    std::byte* const data = target.staged
                                ? staging_.add(piece, target, copy)
                                : target.data + byte_distance(piece.dtype, target.box.origin,
                                                              piece.box.origin, strides);
    if (data == nullptr) return;
    missing_ += copy.bytes();
    added_.push_back({std::move(copy), data});
  });
}

void Destinations::add(Range range, std::byte* data) {
  const Box box = Box::whole({static_cast<int64_t>(range.size())});
  const StoredChunk chunk{box, object_of(range.begin), offset_of(range.begin), {1}};
  add({0, DType::kU8, chunk, box}, {"", box, data});
}

void Destinations::start(const PoolShape& staging) {
  entries_ = RangeIndex(std::exchange(added_, {}));
  staging_.start(staging);
}

void Destinations::write(Address address, Bytes bytes) {
  uint64_t taken = 0;
  entries_.for_each_overlapping({address, address + bytes.size()}, [&](const Entry& entry) {
    taken += entry.copy.apply(address, bytes, entry.data);
  });
  if (taken != 0 && missing_.fetch_sub(taken) == taken) job_.update([] {});
}

MutableBytes Destinations::run_at(Address address) const {
  MutableBytes run;
  entries_.for_each_overlapping({address, address + 1}, [&](const Entry& entry) {
    if (run.empty()) run = entry.copy.run_at(address, entry.data);
  });
  return run.size() >= kMinDirectRun ? run : MutableBytes();
}

void Destinations::finish() {
  job_.wait([&] { return missing_ == 0; });
  staging_.finish();
}

}  // namespace headrace::loading
