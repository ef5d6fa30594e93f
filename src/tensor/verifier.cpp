#include "tensor/verifier.h"

#include <cstring>

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "store/operations.h"
#include "tensor/formats/zip_layout.h"

namespace headrace {
namespace {

constexpr std::array kCrcKinds{CrcKind::kCrc32, CrcKind::kCrc32c, CrcKind::kCrc64Nvme};
constexpr uint64_t kGapReadBytes = 4 * kMiB;
constexpr int kGapReadsInFlight = 8;

template <typename Change>
void change_crcs(CrcPart& part, const Change& change) {
  for (size_t i = 0; i < kCrcKinds.size(); ++i) {
    if ((part.kinds & CrcPart::bit_of(kCrcKinds[i])) == 0) continue;
    Checksum checksum{kCrcKinds[i], part.crcs[i]};
    change(checksum, i);
    part.crcs[i] = checksum.value;
  }
}

}  // namespace

void CrcPart::add(Bytes bytes) {
  change_crcs(*this, [&](Checksum& checksum, size_t /*index*/) { checksum.add(bytes); });
  range.end += bytes.size();
}

void CrcPart::append(const CrcPart& next) {
  kinds &= next.kinds;
  change_crcs(*this, [&](Checksum& sum, size_t i) { sum.append(next.crcs[i], next.range.size()); });
  range.end = next.range.end;
}

std::optional<Range> Verifier::expect_record(const StoredChunk& chunk) {
  const ChunkRecord& record = chunk.record;
  if (record.size == 0 || (record.crc == 0 && !record.crc_follows)) return std::nullopt;
  const Address begin = address_of(chunk.object, record.offset);
  Expected expected{{begin, begin + record.size}};
  if (!record.crc_follows) expected.crc = record.crc;
  const std::lock_guard lock(mutex_);
  return expected_.try_emplace(begin, expected).first->second.range;
}

void Verifier::take_descriptor(Address region, Bytes descriptor) {
  uint32_t crc = 0;
  if (descriptor.size() >= kDescriptorBytes &&
      text_of(descriptor).starts_with(zip::kDescriptorSignature)) {
    std::memcpy(&crc, descriptor.data() + zip::kDescriptorSignature.size(), sizeof crc);
  }
  const std::lock_guard lock(mutex_);
  const auto found = expected_.find(region);
  if (found == expected_.end()) return;
  found->second.crc = crc;
  // torch writes zero when it is told to compute none.
  if (crc == 0) expected_.erase(found);
}

std::optional<CrcKind> Verifier::ask_store(uint32_t object, const IoContext& io) {
  const ObjectInfo& info = checkpoint_.index.objects[object];
  const std::optional<Checksum> stated = checkpoint_.location.store->checksum(info, io);
  object_kinds_[object] = stated ? CrcPart::bit_of(stated->kind) : 0;
  if (!stated) return std::nullopt;
  const Range whole{address_of(object, 0), address_of(object, info.size)};
  const std::lock_guard lock(mutex_);
  expected_[whole.begin] = {whole, stated->kind, stated->value, false};
  return stated->kind;
}

void Verifier::ask_store_about(const std::set<std::string>& tensors, const IoContext& io) {
  constexpr int kQueriesInFlight = 16;
  // The other formats have CRCs of their own.
  if (checkpoint_.format != Format::kSafetensors) return;
  std::map<uint32_t, bool> is_covered;
  for (const auto& [name, tensor] : checkpoint_.index.tensors) {
    for (const StoredChunk& chunk : tensor.chunks) {
      is_covered.try_emplace(chunk.object, true).first->second &= tensors.contains(name);
    }
  }
  std::vector<uint32_t> objects;
  for (const auto& [object, covered] : is_covered) {
    if (covered) objects.push_back(object);
  }
  parallel_for(objects.size(), kQueriesInFlight, [&](size_t i) { ask_store(objects[i], io); });
}

void Verifier::add(const CrcPart& part) {
  const std::lock_guard lock(mutex_);
  const auto next = parts_.lower_bound(part.range.begin);
  CrcPart* before = next == parts_.begin() ? nullptr : &std::prev(next)->second;
  const bool overlaps = (before != nullptr && before->range.end > part.range.begin) ||
                        (next != parts_.end() && next->first < part.range.end);
  if (overlaps) return;
  if (before != nullptr && before->region == part.region && before->range.end == part.range.begin) {
    before->append(part);
  } else {
    before = &parts_.emplace_hint(next, part.range.begin, part)->second;
  }
  if (next != parts_.end() && next->second.region == part.region && next->first == part.range.end) {
    before->append(next->second);
    parts_.erase(next);
  }
}

void Verifier::add_expected(std::span<const CrcPart> parts) {
  for (const CrcPart& part : parts) {
    if (const std::lock_guard lock(mutex_); !expected_.contains(part.region)) continue;
    add(part);
  }
}

void Verifier::read_part(Address region, Range range, CrcKind kind, const IoContext& io) {
  CrcPart part{region, {range.begin, range.begin}, CrcPart::bit_of(kind)};
  part.add(bytes_of(read(range, io)));
  add(part);
}

std::vector<CrcPart> Verifier::parts() const {
  const std::lock_guard lock(mutex_);
  std::vector<CrcPart> parts;
  parts.reserve(parts_.size());
  for (const auto& [begin, part] : parts_) parts.push_back(part);
  return parts;
}

void Verifier::check() {
  const std::lock_guard lock(mutex_);
  std::erase_if(expected_, [&](const auto& item) {
    const Expected& expected = item.second;
    const auto part = parts_.find(expected.range.begin);
    if (!expected.crc || part == parts_.end() || part->second.range.end != expected.range.end ||
        (part->second.kinds & CrcPart::bit_of(expected.kind)) == 0) {
      return false;
    }
    const uint64_t found = part->second.crcs[static_cast<size_t>(expected.kind)];
    if (found != *expected.crc) report_damage(expected, found);
    parts_.erase(part);
    return true;
  });
}

void Verifier::check_all(const IoContext& io) {
  check();
  std::vector<std::function<void()>> reads;
  std::unique_lock lock(mutex_);
  for (const auto& [begin, each] : expected_) {
    for (const Range gap : gaps_of(each.range)) {
      reads.emplace_back(
          [=, this, &io, each = each] { read_part(each.range.begin, gap, each.kind, io); });
    }
    if (each.crc) continue;
    reads.emplace_back([this, &io, record = each.range] {
      take_descriptor(record.begin,
                      bytes_of(read({record.end, record.end + kDescriptorBytes}, io)));
    });
  }
  lock.unlock();
  parallel_for(reads.size(), kGapReadsInFlight, [&](size_t i) { reads[i](); });
  check();
}

std::string Verifier::read(Range range, const IoContext& io) const {
  const ObjectInfo& object = checkpoint_.index.objects[object_of(range.begin)];
  const ReadRequest request{object.key, offset_of(range.begin), range.size(), object.version};
  return read_bytes(*checkpoint_.location.store, request, range.size(), io).bytes;
}

std::vector<Range> Verifier::gaps_of(Range region) const {
  std::vector<Range> gaps;
  auto part = parts_.lower_bound(region.begin);
  for (Address at = region.begin; at < region.end;) {
    if (part != parts_.end() && part->first == at) {
      at = (part++)->second.range.end;
      continue;
    }
    const Address end = std::min(region.end, part == parts_.end() ? region.end : part->first);
    at = gaps.emplace_back(Range{at, std::min(end, at + kGapReadBytes)}).end;
  }
  return gaps;
}

void Verifier::report_damage(const Expected& expected, uint64_t found) const {
  const uint32_t object = object_of(expected.range.begin);
  std::string subject = "the object";
  for (const auto& [name, tensor] : checkpoint_.index.tensors) {
    const auto holds_it = [&](const StoredChunk& chunk) {
      const Address start = address_of(chunk.object, chunk.offset);
      return start < expected.range.end && start + chunk.archive_size >= expected.range.begin;
    };
    if (!expected.is_record || std::ranges::none_of(tensor.chunks, holds_it)) continue;
    subject = fmt::format("the record of tensor '{}'", printable(name));
    break;
  }
  fail(ErrorKind::kInvalidData,
       "{}: is damaged: the {} of {} is {:08x}, but {} states {:08x}. If a second try fails too, "
       "restore it from another copy",
       checkpoint_.location.store->url(checkpoint_.index.objects[object].key),
       name_of(expected.kind), subject, found, expected.is_record ? "the file" : "the store",
       *expected.crc);
}

}  // namespace headrace
