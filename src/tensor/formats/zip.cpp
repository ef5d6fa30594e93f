#include "tensor/formats/zip.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "tensor/formats/limits.h"
#include "tensor/formats/little_endian.h"
#include "tensor/formats/zip_layout.h"

namespace headrace {
namespace {

/// A storage for each tensor, and torch's few records of its own.
constexpr size_t kMaxRecords = limits::kEntries + 100;

[[noreturn]] void fail_damaged() {
  fail(ErrorKind::kInvalidData, "its zip directory is damaged; copy the file again");
}

/// The length of the local header that `header` starts with, name and extra fields included.
uint64_t local_header_bytes(std::string_view header) {
  return zip::kLocalBytes + read_little_endian<uint16_t>(header, 26) +
         read_little_endian<uint16_t>(header, 28);
}

/// The offset of the end record, which a comment or padding may follow.
uint64_t find_end_record(SparseObject& bytes) {
  for (const uint64_t searched : {zip::kEndBytes, zip::kEndBytes + UINT16_MAX}) {
    const uint64_t start = bytes.size() - std::min(searched, bytes.size());
    const std::string_view tail = bytes.at({start, bytes.size() - start});
    for (size_t after = zip::kEndBytes; after <= tail.size(); ++after) {
      const std::string_view record = tail.substr(tail.size() - after);
      if (record.starts_with(zip::kEndSignature) &&
          read_little_endian<uint16_t>(record, 20) <= after - zip::kEndBytes) {
        return bytes.size() - after;
      }
    }
  }
  fail(ErrorKind::kInvalidData, "its zip directory is missing; it is cut off, so copy it again");
}

Extent find_directory(SparseObject& bytes) {
  const uint64_t end_offset = find_end_record(bytes);
  const std::string_view end = bytes.at({end_offset, zip::kEndBytes});
  Extent directory{read_little_endian<uint32_t>(end, 16), read_little_endian<uint32_t>(end, 12)};
  const uint64_t before = std::min(end_offset, zip::kLocatorBytes);
  const std::string_view locator = bytes.at({end_offset - before, before});
  if (locator.starts_with(zip::kLocatorSignature)) {
    const auto stated = read_little_endian<uint64_t>(locator, 8);
    if (stated < end_offset && end_offset - stated > zip::kLocatorBytes + zip::kEnd64Bytes) {
      fail(ErrorKind::kInvalidData,
           "it is not one zip archive but seems to be several in a row, as a data file of a DCP "
           "checkpoint is; give the URL of that checkpoint's folder");
    }
    const std::string_view end64 = bytes.at({stated, zip::kEnd64Bytes});
    if (!end64.starts_with(zip::kEnd64Signature)) fail_damaged();
    directory = {read_little_endian<uint64_t>(end64, 48), read_little_endian<uint64_t>(end64, 40)};
  }
  if (directory.length > limits::kPickleBytes) {
    fail(ErrorKind::kInvalidData, "its zip directory is past the limit of {} MiB",
         limits::kPickleBytes / kMiB);
  }
  return directory;
}

/// The content of the extra field called `id`; empty if there is none.
std::string_view find_extra(std::string_view fields, uint16_t id) {
  while (fields.size() >= zip::kExtraHeaderBytes) {
    const std::string_view content =
        fields.substr(zip::kExtraHeaderBytes, read_little_endian<uint16_t>(fields, 2));
    if (read_little_endian<uint16_t>(fields, 0) == id) return content;
    fields.remove_prefix(zip::kExtraHeaderBytes + content.size());
  }
  return {};
}

bool has_torch_header(std::string_view header) {
  if (header.size() < zip::kLocalBytes || !header.starts_with(zip::kLocalSignature)) return false;
  const uint64_t extra = zip::kLocalBytes + read_little_endian<uint16_t>(header, 26);
  return header.size() >= extra + zip::kExtraHeaderBytes &&
         read_little_endian<uint16_t>(header, 8) == 0 &&
         read_little_endian<uint16_t>(header, extra) == zip::kPaddingExtra &&
         read_little_endian<uint16_t>(header, extra + 2) + zip::kExtraHeaderBytes ==
             read_little_endian<uint16_t>(header, 28);
}

/// The data that `rest` starts with ends at the first descriptor that states its length.
std::optional<std::string_view> data_before_descriptor(std::string_view rest) {
  for (size_t end = rest.find(zip::kDescriptorSignature);
       end != std::string_view::npos && end + 16 <= rest.size();
       end = rest.find(zip::kDescriptorSignature, end + 1)) {
    if (read_little_endian<uint32_t>(rest, end + 8) == end &&
        read_little_endian<uint32_t>(rest, end + 12) == end) {
      return rest.substr(0, end);
    }
  }
  return std::nullopt;
}

}  // namespace

bool looks_like_zip(std::string_view head) {
  // A safetensors header could have the signature for a length, but then four zeros and '{' follow.
  return head.starts_with(zip::kLocalSignature) &&
         head.substr(4, 5) != std::string_view("\0\0\0\0{", 5);
}

bool ends_like_zip(std::string_view bytes) {
  return bytes.size() >= zip::kEndBytes &&
         bytes.substr(bytes.size() - zip::kEndBytes).starts_with(zip::kEndSignature);
}

void check_record(std::string_view name, std::string_view data, uint32_t crc) {
  if (crc != 0 && checksum_of(CrcKind::kCrc32, bytes_of(data)).value != crc) {
    fail(ErrorKind::kInvalidData,
         "its record '{}' does not match its CRC; the file is damaged, so copy it again",
         printable(name));
  }
}

ZipArchive::ZipArchive(SparseObject& bytes) : bytes_(bytes) {
  const Extent directory = find_directory(bytes);
  for (std::string_view rest = bytes.at(directory); !rest.empty();) {
    if (boundaries_.size() == kMaxRecords) {
      fail(ErrorKind::kInvalidData, "its zip directory is past the limit of {} tensors",
           format_count(limits::kEntries));
    }
    rest.remove_prefix(add_record(rest));
  }
  boundaries_.push_back(directory.offset);
  std::ranges::sort(boundaries_);
  written_by_torch_ = has_torch_header(bytes.at({0, std::min<uint64_t>(bytes.size(), 512)}));
}

uint64_t ZipArchive::add_record(std::string_view entry) {
  if (!entry.starts_with(zip::kCentralSignature)) fail_damaged();
  const std::string_view name =
      checked_slice(entry, zip::kCentralBytes, read_little_endian<uint16_t>(entry, 28));
  const std::string_view extra = checked_slice(entry, zip::kCentralBytes + name.size(),
                                               read_little_endian<uint16_t>(entry, 30));
  const uint64_t comment_offset = zip::kCentralBytes + name.size() + extra.size();
  const std::string_view comment =
      checked_slice(entry, comment_offset, read_little_endian<uint16_t>(entry, 32));

  const std::string_view wide = find_extra(extra, zip::kZip64Extra);
  uint64_t wide_used = 0;
  const auto field = [&](uint64_t offset) -> uint64_t {
    const auto narrow = read_little_endian<uint32_t>(entry, offset);
    if (narrow != zip::kSee64) return narrow;
    return read_little_endian<uint64_t>(wide, std::exchange(wide_used, wide_used + 8));
  };
  Record record{.name_length = name.size(), .size = field(24)};
  const uint64_t compressed_size = field(20);
  record.header_offset = field(42);
  record.crc = read_little_endian<uint32_t>(entry, 16);
  const bool encrypted = (read_little_endian<uint16_t>(entry, 8) & 1) != 0;
  record.stored =
      read_little_endian<uint16_t>(entry, 10) == 0 && compressed_size == record.size && !encrypted;
  if (record.header_offset > bytes_.size() || compressed_size > bytes_.size()) fail_damaged();

  if (boundaries_.empty()) top_folder_ = name.substr(0, name.find('/') + 1);
  boundaries_.push_back(record.header_offset);
  if (name.starts_with(top_folder_) &&
      !records_.emplace(name.substr(top_folder_.size()), record).second) {
    fail(ErrorKind::kInvalidData, "its zip directory has '{}' twice", printable(name));
  }
  return comment_offset + comment.size();
}

std::optional<uint64_t> ZipArchive::predicted_data_offset(const Record& record) const {
  // The layout is trusted only where it ends exactly at what comes next.
  const zip::RecordLayout layout{record.header_offset, record.name_length, record.size};
  const auto next = std::ranges::upper_bound(boundaries_, record.header_offset);
  if (!written_by_torch_ || next == boundaries_.end() || layout.end() != *next) return std::nullopt;
  return layout.data_offset();
}

std::vector<ChunkRecord> ZipArchive::locate(const std::vector<std::string>& names) {
  std::vector<const Record*> records;
  std::vector<Extent> headers;
  for (const std::string& name : names) {
    const auto found = records_.find(name);
    if (found == records_.end()) {
      fail(ErrorKind::kInvalidData, "the zip archive lacks '{}'; did torch.save write it?",
           printable(name));
    }
    const Record& record = *records.emplace_back(&found->second);
    if (!record.stored) {
      fail(ErrorKind::kInvalidData,
           "'{}' is compressed or encrypted, which torch.save never does; load the file with "
           "torch.load and save it again",
           printable(name));
    }
    if (!predicted_data_offset(record)) headers.push_back({record.header_offset, zip::kLocalBytes});
  }
  bytes_.fetch(headers);

  std::vector<ChunkRecord> located;
  for (const Record* record : records) {
    std::optional<uint64_t> offset = predicted_data_offset(*record);
    if (!offset) {
      const std::string_view header = bytes_.at({record->header_offset, zip::kLocalBytes});
      if (!header.starts_with(zip::kLocalSignature)) fail_damaged();
      offset = record->header_offset + local_header_bytes(header);
    }
    if (*offset + record->size > bytes_.size()) fail_damaged();
    located.push_back({*offset, record->size, record->crc});
  }
  return located;
}

void ZipArchive::check_records() {
  std::vector<std::string> names;
  uint64_t total = 0;
  for (const auto& [name, record] : records_) {
    if (!record.stored) continue;
    names.emplace_back(name);
    total += record.size;
    if (total > bytes_.size()) fail_damaged();  // They overlap.
  }
  const std::vector<ChunkRecord> located = locate(names);
  for (size_t i = 0; i < names.size(); ++i) {
    check_record(names[i], bytes_.at({located[i].offset, located[i].size}), located[i].crc);
  }
}

std::vector<LeadingRecord> leading_records(std::string_view head) {
  std::vector<LeadingRecord> records;
  for (uint64_t offset = 0; has_torch_header(head.substr(offset));) {
    const std::string_view header = head.substr(offset);
    const std::string_view name =
        header.substr(zip::kLocalBytes, read_little_endian<uint16_t>(header, 26));
    LeadingRecord& record =
        records.emplace_back(name.substr(name.find('/') + 1), offset + local_header_bytes(header));
    record.data = data_before_descriptor(head.substr(std::min(record.data_offset, head.size())));
    if (!record.data) break;
    record.crc = read_little_endian<uint32_t>(head, record.data_offset + record.data->size() + 4);
    offset = zip::RecordLayout{offset, name.size(), record.data->size()}.descriptor_bytes() +
             record.data_offset + record.data->size();
  }
  return records;
}

}  // namespace headrace
