#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "base/checksum.h"
#include "tensor/checkpoint.h"
#include "tensor/footprint.h"

namespace headrace {

/// The CRCs of some bytes of a region, which is a zip record or a whole object. Plain data.
struct CrcPart {
  static constexpr uint64_t kAllKinds = 0b111;
  static uint64_t bit_of(CrcKind kind) { return uint64_t{1} << static_cast<int>(kind); }

  /// Takes in the bytes that follow `range`.
  void add(Bytes bytes);
  void append(const CrcPart& next);

  Address region = 0;  ///< Where that begins.
  Range range;
  uint64_t kinds = 0;  ///< A bit for each of `crcs` that is kept up.
  std::array<uint64_t, 3> crcs{};
};

/// Puts together the CRCs of a checkpoint's regions from parts that come in any order, over any
/// number of loads, and compares them with those that the file or its store states. Thread-safe.
class Verifier {
 public:
  /// The size of the start of a zip data descriptor, which holds the CRC of the record before it.
  static constexpr uint64_t kDescriptorBytes = 8;

  explicit Verifier(const Checkpoint& checkpoint)
      : checkpoint_(checkpoint), object_kinds_(checkpoint.index.objects.size()) {}

  /// Expects the CRC of the chunk's record, if it has one, and returns the record's range.
  std::optional<Range> expect_record(const StoredChunk& chunk);
  /// Gives the CRC of the record at `region`, from the bytes that follow it.
  void take_descriptor(Address region, Bytes descriptor);

  /// Asks for every kind of CRC of that object, until `ask_store` has found out which counts.
  void watch_object(uint32_t object) { object_kinds_[object] = CrcPart::kAllKinds; }
  /// Expects the CRC that the store states for that object. Unset if it states none.
  std::optional<CrcKind> ask_store(uint32_t object, const IoContext& io);
  /// As `ask_store`, for each safetensors file that holds none but these tensors.
  void ask_store_about(const std::set<std::string>& tensors, const IoContext& io);
  /// The kinds that parts of that whole object should have.
  uint64_t kinds_for(uint32_t object) const { return object_kinds_[object]; }

  void add(const CrcPart& part);
  /// As `add`, for those of `parts` that belong to an expected region.
  void add_expected(std::span<const CrcPart> parts);
  /// Reads `range` only to add it as a part of `region`.
  void read_part(Address region, Range range, CrcKind kind, const IoContext& io);
  /// The parts that no finished check has used.
  std::vector<CrcPart> parts() const;

  /// Compares each region whose bytes have all come. Throws kInvalidData for one that differs.
  void check();
  /// Reads whatever the expected regions still lack, and checks them all.
  void check_all(const IoContext& io);

 private:
  struct Expected {
    Range range;
    CrcKind kind = CrcKind::kCrc32;
    std::optional<uint64_t> crc;  ///< Unset until its descriptor has been read.
    bool is_record = true;
  };

  std::string read(Range range, const IoContext& io) const;
  std::vector<Range> gaps_of(Range region) const;
  [[noreturn]] void report_damage(const Expected& expected, uint64_t found) const;

  const Checkpoint& checkpoint_;
  std::vector<std::atomic<uint8_t>> object_kinds_;
  mutable std::mutex mutex_;
  std::map<Address, Expected> expected_;
  std::map<Address, CrcPart> parts_;  ///< Disjoint; neighbours within a region are joined.
};

}  // namespace headrace
