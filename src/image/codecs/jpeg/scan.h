#pragma once

#include <array>
#include <span>
#include <string_view>

#include "image/codecs/jpeg/huffman.h"
#include "image/codecs/jpeg/markers.h"

namespace headrace::image::jpeg {

/// The widest vector, and the byte after it.
inline constexpr size_t kUnstuffSlack = 65;

/// The place in a scan's bits.
struct BitCursor {
  const uint8_t* next = nullptr;
  uint64_t bits = 0;  ///< The next one is the highest.
  unsigned count = 0;

  /// Just past the last byte that a bit has been taken from.
  const uint8_t* position() const { return next - count / 8; }
};

/// The entropy decoder, where most of a photo's time goes. It takes two symbols a step, and
/// only passes over the blocks outside a crop. Failures are kInvalidData.
class Scan {
 public:
  /// For each component, where its one or two rows of groups are (see blocks.h).
  using Rows = std::array<std::array<int16_t*, 2>, 3>;

  /// The file must outlive the calls that follow.
  void start(const Frame& frame, const Rows& rows);
  /// Where it can, it jumps to the next restart marker, and finds no damage on the way.
  void skip(size_t units) { run(units, false); }
  /// Fills the rows from their start. They must hold zeros.
  void decode(size_t units) { run(units, true); }

  /// One block of a unit.
  struct Member {
    const HuffmanTable* next_dc = nullptr;  ///< The table of the block after it.
    const AcTable* ac = nullptr;
    uint16_t* last_dc = nullptr;
    int16_t* row = nullptr;
    size_t column = 0;  ///< In its unit.
    size_t blocks_across = 0;
  };

  /// Takes units from `unit` until `end`, or until one has passed `limit`. Returns the next.
  struct Run {
    std::span<const Member> members;
    BitCursor& cursor;
    const uint8_t* limit;
    size_t unit;
    size_t end;
    bool keep;
  };

 private:
  /// The longest unit, at 31 bits a coefficient, and what the cursor reads ahead.
  static constexpr size_t kMargin = kMaxUnitBlocks * 64 * 4;
  static constexpr size_t kWindow = 12 * 1024;

  void run(size_t units, bool keep);
  void start_segment();
  void fill_window(size_t kept);

  std::array<HuffmanTable, 3> dc_tables_;
  std::array<AcTable, 3> ac_tables_;
  std::array<Member, kMaxUnitBlocks> members_;
  size_t member_count_ = 0;
  std::array<uint16_t, 3> last_dc_{};

  // Restart markers divide a scan into segments of `interval_` units.
  size_t interval_ = 0;
  size_t units_left_ = 0;
  size_t segments_ = 0;

  std::string_view unread_;
  bool at_marker_ = false;  ///< The segment has no more than is in the window.
  /// The next bytes of the segment, without the zeros that the file stuffs in after each 0xff.
  std::array<uint8_t, kWindow + kUnstuffSlack + kMargin> window_{};
  const uint8_t* window_end_ = nullptr;
  BitCursor cursor_;
};

/// With the instructions of this processor. Gives `kBadCode` for bits that are no code.
size_t take_units(const Scan::Run& run);
inline constexpr size_t kBadCode = SIZE_MAX;

/// Copies bytes up to the first 0xff that is not followed by a zero, dropping those zeros. Stops
/// early when either side has fewer than `kUnstuffSlack` bytes left. Returns how many it wrote.
size_t unstuff(std::string_view& input, std::span<uint8_t> output);

}  // namespace headrace::image::jpeg
