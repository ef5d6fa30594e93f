#include "tensor/load/checks.h"

namespace headrace::loading {
namespace {

constexpr size_t kMostAskers = 8;

void sort_and_drop_overlaps(std::vector<Range>& ranges) {
  std::ranges::sort(ranges, {}, &Range::begin);
  const auto overlap = [](Range kept, Range next) { return next.begin < kept.end; };
  ranges.erase(std::unique(ranges.begin(), ranges.end(), overlap), ranges.end());
}

/// Where the first tensor of each object starts, for the objects whose tensors have no CRC.
std::map<uint32_t, uint64_t> header_sizes(const TensorIndex& index) {
  std::map<uint32_t, uint64_t> sizes;
  for (const auto& [name, tensor] : index.tensors) {
    for (const StoredChunk& chunk : tensor.chunks) {
      if (chunk.record.size != 0 || chunk.archive_size != 0) return {};
      uint64_t& size = sizes.try_emplace(chunk.object, chunk.offset).first->second;
      size = std::min(size, chunk.offset);
    }
  }
  return sizes;
}

}  // namespace

Checks::Meter::Meter(const Checks& checks, Range read)
    : checks_(checks),
      read_(read),
      region_(std::ranges::upper_bound(checks.regions_, read.begin, {}, &Range::end)) {}

void Checks::Meter::add(Address address, Bytes bytes) {
  const Address end = address + bytes.size();
  for (; region_ != checks_.regions_.end() && region_->begin < end; ++region_) {
    const Address from = std::max(address, region_->begin);
    if (!part_) part_ = CrcPart{region_->begin, {from, from}, CrcPart::kAllKinds};
    const bool is_object = offset_of(region_->begin) == 0;
    part_->kinds &= is_object ? checks_.verifier_->kinds_for(object_of(from))
                              : CrcPart::bit_of(CrcKind::kCrc32);
    part_->add(bytes.subspan(from - address, std::min(end, region_->end) - from));
    if (part_->range.end < std::min(region_->end, read_.end)) return;
    if (part_->kinds != 0) checks_.verifier_->add(*part_);
    part_.reset();
  }
}

void Checks::expect_records(std::span<const Piece> pieces, Destinations& destinations) {
  if (!enabled()) return;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const std::optional<Range> record = verifier_->expect_record(pieces[i].chunk);
    if (!record) continue;
    regions_.push_back(*record);
    // It comes with the record's last bytes, in the same request.
    if (!pieces[i].chunk.record.crc_follows || destinations.footprints()[i].end() != record->end)
      continue;
    const auto [descriptor, is_new] = descriptors_.try_emplace(record->begin);
    if (is_new)
      destinations.add({record->end, record->end + sizeof(Descriptor)}, descriptor->second.data());
  }
  sort_and_drop_overlaps(regions_);
  if (sharers_ == nullptr || checkpoint_.format == Format::kSafetensors) return;
  regions_ = gather_all<Range>(*sharers_, regions_);
  sort_and_drop_overlaps(regions_);
}

void Checks::watch_objects(std::span<const Span> spans) {
  if (!enabled() || !checkpoint_.location.store->capabilities().remote) return;
  const std::map<uint32_t, uint64_t> headers = header_sizes(checkpoint_.index);
  for (auto span = spans.begin(); span != spans.end() && !headers.empty();) {
    const Address first = span->footprint.begin;
    const uint32_t object = object_of(first);
    uint64_t covered = 0;
    for (; span != spans.end() && object_of(span->footprint.begin) == object; ++span) {
      covered += span->footprint.bytes();
    }
    const uint64_t header = headers.at(object);
    if (header + covered != checkpoint_.index.objects[object].size) continue;
    header_ends_[object] = first;
    verifier_->watch_object(object);
  }
  for (size_t i = std::min(header_ends_.size(), kMostAskers); i > 0; --i) {
    job_.spawn([this] { ask_store(); });
  }
}

void Checks::add_watched_objects(std::span<const Span> spans) {
  if (!enabled()) return;
  std::optional<uint32_t> last;
  for (const Span& span : spans) {
    const uint32_t object = object_of(span.footprint.begin);
    if (std::exchange(last, object) == object || verifier_->kinds_for(object) == 0) continue;
    const uint64_t size = checkpoint_.index.objects[object].size;
    regions_.push_back({address_of(object, 0), address_of(object, size)});
  }
  sort_and_drop_overlaps(regions_);
}

void Checks::notice(Range read) {
  const uint32_t object = object_of(read.begin);
  if (std::exchange(last_object_, object) == object || !header_ends_.contains(object)) return;
  job_.update([&] { ++unanswered_; });
  first_reads_.push(read.begin);
}

void Checks::ask_store() {
  while (true) {
    const std::vector<Address> taken = first_reads_.take(1, job_.io().stop);
    if (taken.empty()) return;
    const uint32_t object = object_of(taken.front());
    const Range header{address_of(object, 0), header_ends_.at(object)};
    const std::optional<CrcKind> kind = verifier_->ask_store(object, job_.io());
    if (kind && taken.front() == header.end && header.size() > 0) {
      verifier_->read_part(header.begin, header, *kind, job_.io());
    }
    job_.update([&] { --unanswered_; });
  }
}

void Checks::finish() {
  if (!enabled()) return;
  job_.wait([&] { return unanswered_ == 0; });
  for (const auto& [record, bytes] : descriptors_) verifier_->take_descriptor(record, bytes);
  verifier_->check();
  if (sharers_ == nullptr || regions_.empty()) return;
  verifier_->add_expected(gather_all<CrcPart>(*sharers_, verifier_->parts()));
  verifier_->check();
}

}  // namespace headrace::loading
