#include "image/sources/tar.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "base/units.h"
#include "image/sources/labels.h"
#include "image/sources/names.h"

namespace headrace::image {
namespace {

constexpr uint64_t kBlockBytes = 4 * kMiB;
constexpr size_t kScanThreads = 16;
/// On disk a scan hops from header to header. From a bucket, reading all is faster than a round
/// trip for each.
constexpr uint64_t kLocalScanBytes = 8 * kKiB;
constexpr uint64_t kRemoteScanBytes = 16 * kMiB;
constexpr size_t kMaxLabelBytes = 1024;

struct Extent {
  uint64_t offset = 0;
  uint64_t length = 0;

  uint64_t end() const { return offset + length; }
};

struct Member {
  std::string path;
  Extent extent;
};

/// The regular files of one shard, through libarchive.
class TarReader {
 public:
  TarReader(const Shard& shard, const IoContext& io)
      : shard_(shard),
        io_(io),
        chunk_(shard.location.store->capabilities().remote ? kRemoteScanBytes : kLocalScanBytes) {
    archive_read_support_format_tar(archive_.get());
    check(archive_read_open2(archive_.get(), this, nullptr, read, skip, nullptr));
  }

  std::optional<Member> next() {
    archive_entry* entry = nullptr;
    while (check(archive_read_next_header(archive_.get(), &entry)) != ARCHIVE_EOF) {
      const char* path = archive_entry_pathname(entry);
      if (path == nullptr || is_hidden(path) || archive_entry_filetype(entry) == AE_IFDIR) continue;
      const bool plain = archive_entry_filetype(entry) == AE_IFREG &&
                         archive_entry_hardlink(entry) == nullptr &&
                         archive_entry_sparse_count(entry) == 0;
      if (plain) {
        return Member{path,
                      {static_cast<uint64_t>(archive_filter_bytes(archive_.get(), 0)),
                       static_cast<uint64_t>(archive_entry_size(entry))}};
      }
      if (has_image_extension(path) || extension_of(path) == "cls") {
        fail(ErrorKind::kInvalidData,
             "{}: {} is a link or a sparse file; pack it with tar --dereference --hard-dereference",
             shard_.location.url(), printable(path));
      }
    }
    return std::nullopt;
  }

  /// The content of the last member.
  std::string label() {
    std::array<char, kMaxLabelBytes> text{};
    const int64_t length = check(archive_read_data(archive_.get(), text.data(), text.size()));
    return std::string(trim({text.data(), static_cast<size_t>(length)}));
  }

 private:
  static la_ssize_t read(archive* /*archive*/, void* user, const void** data) {
    auto& self = *static_cast<TarReader*>(user);
    const size_t length = std::min(self.chunk_.size(), self.shard_.size - self.position_);
    try {
      self.shard_.read(self.position_, self.chunk_.bytes().first(length), self.io_);
    } catch (...) {
      self.error_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
    self.position_ += length;
    *data = self.chunk_.data();
    return static_cast<la_ssize_t>(length);
  }

  static la_int64_t skip(archive* /*archive*/, void* user, la_int64_t wanted) {
    auto& self = *static_cast<TarReader*>(user);
    const uint64_t length = std::min<uint64_t>(wanted, self.shard_.size - self.position_);
    self.position_ += length;
    return static_cast<la_int64_t>(length);
  }

  int64_t check(int64_t status) {
    if (error_) std::rethrow_exception(error_);
    if (status >= 0 || status == ARCHIVE_WARN) return status;
    const char* cause = archive_error_string(archive_.get());
    fail(ErrorKind::kInvalidData, "{}: not a whole, uncompressed tar file ({})",
         shard_.location.url(), printable(cause != nullptr ? cause : "it is cut off"));
  }

  const Shard& shard_;
  const IoContext& io_;
  Buffer chunk_;
  uint64_t position_ = 0;
  std::exception_ptr error_;
  std::unique_ptr<archive, decltype(&archive_read_free)> archive_{archive_read_new(),
                                                                  archive_read_free};
};

struct Scan {
  std::vector<Extent> images;
  LabelCollector labels;
};

/// Neighbouring members are one sample if their paths agree up to the first dot of the file name.
Scan scan_shard(const Shard& shard, const IoContext& io) {
  Scan scan;
  std::string key;
  std::optional<Extent> image;
  std::optional<std::string> label;
  const auto refuse = [&](std::string_view problem) {
    fail(ErrorKind::kInvalidData, "{}: the sample {} {}", shard.location.url(), printable(key),
         problem);
  };
  const auto end_sample = [&] {
    if (label && !image) refuse("has no image next to its label; pack it with tar --sort=name");
    if (!image) return;
    scan.images.push_back(*std::exchange(image, std::nullopt));
    scan.labels.add(std::exchange(label, std::nullopt).value_or(""));
  };
  TarReader reader(shard, io);
  while (const std::optional<Member> member = reader.next()) {
    const std::string& path = member->path;
    if (std::string stem = path.substr(0, path.find('.', path.rfind('/') + 1)); stem != key) {
      end_sample();
      key = std::move(stem);
    }
    if (extension_of(path) == "cls") label = reader.label();
    if (!has_image_extension(path)) continue;
    if (image) refuse("has several images; a key ends at the first dot, so rename them");
    if (member->extent.length > kMaxImageBytes) {
      refuse("is past the limit of " + format_bytes(kMaxImageBytes));
    }
    image = member->extent;
  }
  end_sample();
  return scan;
}

class TarDataset final : public ShardDataset {
 public:
  TarDataset(ShardIndex index, std::vector<Extent> images)
      : ShardDataset(std::move(index)), images_(std::move(images)) {
    images_.resize(size());
  }

  BlockData read(const Block& block, const Shard& from, const BufferPool& pool,
                 const IoContext& io) const override {
    const std::shared_ptr<Buffer> buffer = pool.take_at_least(block.bytes);
    from.read(block.place, buffer->bytes().first(block.bytes), io);
    BlockData data{.owner = buffer};
    for (const Extent& image : std::span(images_).subspan(block.first_sample, block.samples)) {
      const uint64_t offset = image.offset - block.place;
      ManifestReader::check(offset <= block.bytes && image.length <= block.bytes - offset);
      data.images.emplace_back(buffer->data() + offset, image.length);
    }
    return data;
  }

  std::string manifest() const override {
    ManifestWriter manifest = start_manifest(kTarKind);
    manifest.array(images_);
    return std::move(manifest).finish();
  }

 private:
  std::vector<Extent> images_;
};

}  // namespace

std::shared_ptr<const Dataset> open_tar(std::vector<Shard> shards, const SourceOptions& options,
                                        const IoContext& io) {
  std::vector<Scan> scans(shards.size());
  parallel_for(shards.size(), kScanThreads,
               [&](size_t i) { scans[i] = scan_shard(shards[i], io); });

  std::vector<Block> blocks;
  std::vector<Extent> images;
  LabelCollector labels;
  for (size_t shard = 0; shard < scans.size(); ++shard) {
    const Scan scan = std::move(scans[shard]);
    labels.append(scan.labels);
    for (const Extent& image : scan.images) {
      if (blocks.empty() || blocks.back().shard != shard ||
          image.end() - blocks.back().place > kBlockBytes) {
        blocks.push_back({.shard = shard, .place = image.offset, .first_sample = images.size()});
      }
      blocks.back().bytes = image.end() - blocks.back().place;
      ++blocks.back().samples;
      images.push_back(image);
    }
  }
  if (images.empty()) {
    fail(ErrorKind::kInvalidData, "{}: holds no images", shards.front().location.url());
  }
  return std::make_shared<TarDataset>(
      ShardIndex{std::move(shards), std::move(blocks), std::move(labels).by_value(options)},
      std::move(images));
}

std::shared_ptr<const Dataset> parse_tar_manifest(ManifestReader& manifest,
                                                  const SourceOptions& options) {
  ShardIndex index = ShardIndex::parse(manifest, options);
  for (const Block& block : index.blocks) ManifestReader::check(block.bytes <= kMaxImageBytes);
  return std::make_shared<TarDataset>(std::move(index), manifest.array<Extent>());
}

}  // namespace headrace::image
