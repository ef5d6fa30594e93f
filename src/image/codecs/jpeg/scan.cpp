#include "image/codecs/jpeg/scan.h"

#include <endian.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace headrace::image::jpeg {
namespace {

[[noreturn]] void fail_corrupt(const char* cause) {
  fail(ErrorKind::kInvalidData, "not a valid JPEG file: {}", cause);
}

}  // namespace

void Scan::start(const Frame& frame, const Rows& rows) {
  member_count_ = 0;
  for (size_t c = 0; c < frame.component_count; ++c) {
    const Component& component = frame.components[c];
    // Components with the same codes share a table, which saves building it and room in the cache.
    size_t owner = 0;
    while (frame.components[owner].ac_codes != component.ac_codes) ++owner;
    if (owner == c) ac_tables_[c].assign_with_steps(component.ac_codes);
    dc_tables_[c].assign(component.dc_codes);
    const size_t across = component.blocks_across;
    for (int y = 0; y < component.blocks_down; ++y) {
      for (size_t x = 0; x < across; ++x) {
        members_[member_count_++] = {
            &dc_tables_[c], &ac_tables_[owner], &last_dc_[c], rows[c][y], x, across};
      }
    }
    members_[member_count_ - 1].next_dc = &dc_tables_[(c + 1) % frame.component_count];
  }
  unread_ = frame.data;
  interval_ = frame.restart_interval != 0 ? frame.restart_interval : SIZE_MAX;
  units_left_ = 0;
  segments_ = 0;
}

void Scan::run(size_t units, bool keep) {
  for (size_t unit = 0; unit < units;) {
    if (units_left_ == 0) start_segment();
    if (!keep && units - unit >= units_left_) {  // The next segment owes nothing to this one.
      unit += std::exchange(units_left_, 0);
      continue;
    }
    const uint8_t* limit = at_marker_ ? window_end_ : window_end_ - kMargin;
    const size_t next = take_units({{members_.data(), member_count_},
                                    cursor_,
                                    limit,
                                    unit,
                                    unit + std::min(units - unit, units_left_),
                                    keep});
    if (cursor_.position() > window_end_) fail_corrupt("its data ends early");
    if (next == kBadCode) fail_corrupt("bad Huffman code");
    units_left_ -= next - unit;
    unit = next;
    if (cursor_.position() > limit) {
      const size_t kept = window_end_ - cursor_.position();
      std::memmove(window_.data(), cursor_.position(), kept);
      cursor_.next = window_.data() + cursor_.count / 8;
      fill_window(kept);
    }
  }
}

void Scan::start_segment() {
  if (segments_ > 0) {
    while (!at_marker_) fill_window(0);  // Stray bytes are harmless.
    const auto expected = static_cast<char>(0xd0 + (segments_ - 1) % 8);
    if (!unread_.starts_with(expected)) fail_corrupt("a restart marker is missing");
    unread_.remove_prefix(1);
  }
  at_marker_ = false;
  fill_window(0);
  uint64_t word = 0;
  std::memcpy(&word, window_.data(), sizeof word);
  cursor_ = {window_.data() + 7, be64toh(word), 56};
  last_dc_ = {};
  units_left_ = interval_;
  ++segments_;
}

void Scan::fill_window(size_t kept) {
  size_t size = kept;
  while (!at_marker_ && size < kWindow) {
    size += unstuff(unread_, std::span(window_).subspan(size, kWindow + kUnstuffSlack - size));
    const size_t fill = std::min(unread_.find_first_not_of('\xff'), unread_.size());
    unread_.remove_prefix(fill);
    // A zero after 0xff makes that a byte of data; anything else is a marker.
    at_marker_ = unread_.empty() || (fill > 0 && unread_[0] != '\0');
    if (at_marker_) break;
    window_[size++] = fill > 0 ? 0xff : unread_[0];
    unread_.remove_prefix(1);
  }
  window_end_ = window_.data() + size;
  // What the cursor reads ahead must not depend on an earlier file.
  std::fill_n(window_.data() + size, sizeof(uint64_t), 0);
}

}  // namespace headrace::image::jpeg
