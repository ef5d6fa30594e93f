#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/checksum.h"
#include "store/http/message.h"

namespace headrace::remote {

/// The one CRC that both S3 and GCS take.
inline constexpr CrcKind kUploadCrc = CrcKind::kCrc32c;

/// Borrowed pieces, one after another.
std::shared_ptr<http::Body> body_of(std::vector<Bytes> pieces);

/// What a protocol sends around a part's content.
struct Framing {
  uint64_t chunk_bytes = UINT64_MAX;
  /// Goes before the chunk of `size` bytes that starts at `offset`.
  std::function<std::string(uint64_t offset, uint64_t size)> head;
  /// Goes after the last chunk. Its length must not depend on the content's checksum.
  std::function<std::string(const Checksum&)> tail;
};

/// The body of one part's request. It sums the content as it leaves, unless that was done before.
class PartBody final : public http::Body {
 public:
  /// `content` is not empty. Each byte that an attempt takes is added to `sent`.
  PartBody(std::shared_ptr<http::Body> content, bool verify, std::optional<Checksum> checksum,
           std::atomic<uint64_t>& sent)
      : content_(std::move(content)),
        sums_(verify && !checksum),
        checksum_(checksum),
        sent_(sent) {}

  uint64_t content_size() const { return content_->size(); }
  /// Known from the start for a part in memory, else once an attempt has taken all of the content.
  /// Never set without `verify`.
  const std::optional<Checksum>& checksum() const { return checksum_; }
  /// Throws, so that the part is sent again, if the store has `stated` another checksum.
  void check_against(const std::optional<Checksum>& stated) const;

  [[noreturn]] static void fail_damaged();
  void set_framing(Framing framing);
  /// Has attempts compute the content's MD5 too.
  void keep_md5() { keeps_md5_ = true; }
  /// Empty until one of them has taken all of the content.
  const std::string& md5() const { return md5_; }
  uint64_t size() const override { return content_size() + framing_bytes_; }
  std::unique_ptr<http::BodyReader> open() override;

 private:
  class Reader;

  const std::shared_ptr<http::Body> content_;
  const bool sums_;
  std::optional<Checksum> checksum_;
  std::atomic<uint64_t>& sent_;
  Framing framing_;
  uint64_t framing_bytes_ = 0;
  bool keeps_md5_ = false;
  std::string md5_;
};

}  // namespace headrace::remote
