#include "tensor/formats/partial_crc.h"

#include <algorithm>

namespace headrace {

void PartialCrc::add(uint64_t offset, Bytes bytes) {
  const uint64_t end = offset + bytes.size();
  auto entry = std::prev(runs_.upper_bound(offset));
  if (entry->second.end < offset)
    entry = runs_.emplace(offset, Run{offset, {CrcKind::kCrc32}}).first;
  for (Run& run = entry->second; run.end < end;) {
    const auto next = std::next(entry);
    const uint64_t stop = next == runs_.end() ? end : std::min(end, next->first);
    run.checksum.add(bytes.subspan(run.end - offset, stop - run.end));
    run.end = stop;
    if (next == runs_.end() || next->first != stop) continue;
    run.checksum.append(next->second.checksum.value, next->second.end - stop);
    run.end = next->second.end;
    runs_.erase(next);
  }
}

uint64_t PartialCrc::known() const { return runs_.begin()->second.end; }

uint64_t PartialCrc::end_of_gap(uint64_t size) const {
  return runs_.size() == 1 ? size : std::next(runs_.begin())->first;
}

uint32_t PartialCrc::value() const {
  return static_cast<uint32_t>(runs_.begin()->second.checksum.value);
}

}  // namespace headrace
