#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/formats/sparse_object.h"
#include "tensor/index.h"

namespace headrace {

bool looks_like_zip(std::string_view head);
bool ends_like_zip(std::string_view bytes);

/// Throws kInvalidData unless `data` has this CRC. Zero passes: torch writes it when told to
/// compute none.
void check_record(std::string_view name, std::string_view data, uint32_t crc);

/// The directory of a torch.save archive. Records go by their names inside its top folder.
class ZipArchive {
 public:
  /// `bytes` must outlive the archive. Throws kInvalidData if it is damaged or past a limit.
  explicit ZipArchive(SparseObject& bytes);

  bool contains(std::string_view name) const { return records_.contains(name); }
  /// Where the data of these records lies. That takes no request in a file as torch wrote it, and
  /// one round trip in any other. Throws if a record is missing or compressed.
  std::vector<ChunkRecord> locate(const std::vector<std::string>& names);
  /// Reads every record that is not compressed, and checks it against its CRC.
  void check_records();

 private:
  struct Record {
    uint64_t header_offset = 0;
    uint64_t name_length = 0;
    uint64_t size = 0;
    uint32_t crc = 0;
    bool stored = true;
  };

  /// Returns the size of the directory entry that `entry` starts with.
  uint64_t add_record(std::string_view entry);
  std::optional<uint64_t> predicted_data_offset(const Record& record) const;

  SparseObject& bytes_;
  std::map<std::string_view, Record, std::less<>> records_;
  std::string_view top_folder_;
  /// Where each record and the directory start, in order.
  std::vector<uint64_t> boundaries_;
  bool written_by_torch_ = false;
};

/// One record, as far as the start of an archive shows it.
struct LeadingRecord {
  std::string_view name;
  uint64_t data_offset = 0;
  std::optional<std::string_view> data;  ///< Unset if it goes on past what was given.
  uint32_t crc = 0;                      ///< Known if `data` is.
};

/// The records that begin in `head`, found without the directory. The walk stops early at anything
/// that torch would not have written.
std::vector<LeadingRecord> leading_records(std::string_view head);

}  // namespace headrace
