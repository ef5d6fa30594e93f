#include "tensor/formats/zip_writer.h"

#include <algorithm>

#include "base/checksum.h"
#include "tensor/formats/little_endian.h"
#include "tensor/formats/torch_save.h"
#include "tensor/formats/zip_layout.h"

namespace headrace {
namespace {

constexpr std::string_view kTopFolder = "archive/";
constexpr uint16_t kZip64Version = 45;
constexpr uint16_t kHasDescriptor = 1 << 3;
constexpr uint16_t kUtf8Names = 1 << 11;
/// 1 January 1980, the format's first day, so that equal states give equal files.
constexpr uint16_t kDate = 1 << 5 | 1;

uint32_t narrowed(uint64_t value) { return std::min<uint64_t>(value, zip::kSee64); }

class ZipWriter {
 public:
  explicit ZipWriter(ObjectBuilder& object) : object_(object), start_(object.size()) {}

  void add(std::string_view name, std::string_view content) {
    Record& record = begin_record(name, content.size());
    record.crc = static_cast<uint32_t>(checksum_of(CrcKind::kCrc32, bytes_of(content)).value);
    object_.add_bytes(content);
    put_descriptor(record);
  }

  void add(std::string_view name, const TensorSource& source) {
    Record& record = begin_record(name, byte_count(source.dtype, source.box.shape));
    record.tensor = object_.add_tensor(source);
    put_descriptor(record);
  }

  void finish() {
    const uint64_t directory = position();
    for (const Record& record : records_) put_directory_entry(record);
    const uint64_t end = position();
    const uint64_t count = records_.size();
    object_.add_bytes(zip::kEnd64Signature);
    put<uint64_t>({zip::kEnd64Bytes - 12});
    put<uint16_t>({kZip64Version, kZip64Version});
    put<uint32_t>({0, 0});  // Disks.
    put<uint64_t>({count, count, end - directory, directory});

    object_.add_bytes(zip::kLocatorSignature);
    put<uint32_t>({0});
    put<uint64_t>({end});
    put<uint32_t>({1});

    const uint64_t narrow_count = std::min<uint64_t>(count, UINT16_MAX);
    object_.add_bytes(zip::kEndSignature);
    put<uint16_t>({0, 0, narrow_count, narrow_count});
    put<uint32_t>({narrowed(end - directory), narrowed(directory)});
    put<uint16_t>({0});  // No comment.
  }

 private:
  struct Record {
    std::string name;
    zip::RecordLayout layout;
    uint32_t crc = 0;
    std::optional<size_t> tensor;  ///< If set, the CRC is not known yet.
  };

  uint64_t position() const { return object_.size() - start_; }

  template <typename T>
  void put(std::initializer_list<uint64_t> fields) {
    std::string bytes;
    for (const uint64_t field : fields) append_little_endian<T>(bytes, field);
    object_.add_bytes(bytes);
  }

  void put_crc(const Record& record) {
    if (record.tensor) {
      object_.add_crc(*record.tensor);
    } else {
      put<uint32_t>({record.crc});
    }
  }

  /// From the version needed to the date, which both of a record's headers have.
  void put_common_fields(const zip::RecordLayout& layout) {
    const uint64_t version = layout.zip64_extra_bytes() > 0 ? kZip64Version : 20;
    const uint64_t flags = layout.descriptor_bytes() > 0 ? kUtf8Names | kHasDescriptor : kUtf8Names;
    put<uint16_t>({version, flags, 0, 0, kDate});
  }

  void put_zip64_extra(const zip::RecordLayout& layout) {
    if (layout.zip64_extra_bytes() == 0) return;
    put<uint16_t>({zip::kZip64Extra, layout.zip64_extra_bytes() - zip::kExtraHeaderBytes});
    if (layout.large()) put<uint64_t>({layout.size, layout.size});
    if (layout.far()) put<uint64_t>({layout.header_offset});
  }

  Record& begin_record(std::string_view name, uint64_t size) {
    Record& record = records_.emplace_back(std::string(kTopFolder).append(name));
    const zip::RecordLayout& layout = record.layout = {position(), record.name.size(), size};
    const uint64_t padding = layout.data_offset() - layout.padding_offset();
    object_.add_bytes(zip::kLocalSignature);
    put_common_fields(layout);
    put<uint32_t>({0, 0, 0});  // The descriptor has the CRC and sizes.
    put<uint16_t>(
        {layout.name_length, layout.zip64_extra_bytes() + zip::kExtraHeaderBytes + padding});
    object_.add_bytes(record.name);
    put_zip64_extra(layout);
    put<uint16_t>({zip::kPaddingExtra, padding});
    object_.add_bytes(std::string(padding, 'Z'));
    return record;
  }

  void put_descriptor(const Record& record) {
    const zip::RecordLayout& layout = record.layout;
    if (layout.descriptor_bytes() == 0) return;
    object_.add_bytes(zip::kDescriptorSignature);
    put_crc(record);
    if (layout.zip64_extra_bytes() > 0) {
      put<uint64_t>({layout.size, layout.size});
    } else {
      put<uint32_t>({layout.size, layout.size});
    }
  }

  void put_directory_entry(const Record& record) {
    const zip::RecordLayout& layout = record.layout;
    object_.add_bytes(zip::kCentralSignature);
    put<uint16_t>({kZip64Version});
    put_common_fields(layout);
    put_crc(record);
    put<uint32_t>({narrowed(layout.size), narrowed(layout.size)});
    // The zeros are for a comment, a disk and file attributes.
    put<uint16_t>({layout.name_length, layout.zip64_extra_bytes(), 0, 0, 0});
    put<uint32_t>({0, narrowed(layout.header_offset)});
    object_.add_bytes(record.name);
    put_zip64_extra(layout);
  }

  ObjectBuilder& object_;
  const uint64_t start_;
  std::vector<Record> records_;
};

}  // namespace

void add_torch_archive(ObjectBuilder& object, std::string_view pickle,
                       std::span<const TensorSource> storages) {
  ZipWriter archive(object);
  archive.add(kPickleRecord, pickle);
  archive.add(kByteOrderRecord, "little");
  for (size_t i = 0; i < storages.size(); ++i) {
    archive.add(std::string(kStorageFolder).append(std::to_string(i)), storages[i]);
  }
  archive.add("version", "3\n");
  archive.finish();
}

}  // namespace headrace
