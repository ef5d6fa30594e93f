#include "store/remote/part_body.h"

#include <algorithm>

#include "base/error.h"
#include "store/remote/md5.h"

namespace headrace::remote {
namespace {

class BorrowedBody final : public http::Body {
 public:
  explicit BorrowedBody(std::vector<Bytes> pieces) : pieces_(std::move(pieces)) {
    for (const Bytes piece : pieces_) size_ += piece.size();
  }

  uint64_t size() const override { return size_; }
  std::unique_ptr<http::BodyReader> open() override { return std::make_unique<Reader>(pieces_); }

 private:
  class Reader final : public http::BodyReader {
   public:
    explicit Reader(std::span<const Bytes> pieces) : later_(pieces) {}

    size_t fill(uint64_t /*offset*/, MutableBytes into, const Wake& /*wake*/) override {
      for (; rest_.empty(); later_ = later_.subspan(1)) rest_ = later_.front();
      const size_t count = std::min(rest_.size(), into.size());
      std::copy_n(rest_.data(), count, into.data());
      rest_ = rest_.subspan(count);
      return count;
    }

   private:
    Bytes rest_;
    std::span<const Bytes> later_;
  };

  const std::vector<Bytes> pieces_;
  uint64_t size_ = 0;
};

}  // namespace

std::shared_ptr<http::Body> body_of(std::vector<Bytes> pieces) {
  return std::make_shared<BorrowedBody>(std::move(pieces));
}

class PartBody::Reader final : public http::BodyReader {
 public:
  explicit Reader(PartBody& body) : body_(body), content_(body.content_->open()) {
    if (body.keeps_md5_ && body.md5_.empty()) md5_.emplace();
  }

  size_t fill(uint64_t /*offset*/, MutableBytes into, const Wake& wake) override {
    size_t filled = 0;
    while (filled < into.size()) {
      const size_t count = step(into.subspan(filled), wake);
      if (count == 0) break;
      filled += count;
    }
    body_.sent_ += filled;
    return filled;
  }

 private:
  size_t step(MutableBytes into, const Wake& wake) {
    const Framing& framing = body_.framing_;
    if (text_.empty() && offset_ == chunk_end_) {
      chunk_end_ += std::min(framing.chunk_bytes, body_.content_size() - offset_);
      if (framing.head) text_ = framing.head(offset_, chunk_end_ - offset_);
    }
    if (!text_.empty()) {
      const size_t count = text_.copy(reinterpret_cast<char*>(into.data()), into.size());
      text_.erase(0, count);
      return count;
    }
    const size_t count = content_->fill(
        offset_, into.first(std::min<uint64_t>(into.size(), chunk_end_ - offset_)), wake);
    if (body_.sums_) checksum_.add(into.first(count));
    if (md5_) md5_->add(into.first(count));
    offset_ += count;
    if (offset_ == body_.content_size()) end_content();
    return count;
  }

  void end_content() {
    if (body_.sums_ && std::exchange(body_.checksum_, checksum_).value_or(checksum_) != checksum_) {
      fail(ErrorKind::kChanged, "the data changed while it was being saved; save a copy of it");
    }
    if (md5_) body_.md5_ = std::exchange(md5_, std::nullopt)->finish();
    if (body_.framing_.tail) text_ = body_.framing_.tail(body_.checksum_.value_or(checksum_));
  }

  PartBody& body_;
  const std::unique_ptr<http::BodyReader> content_;
  uint64_t offset_ = 0;  ///< In the content.
  uint64_t chunk_end_ = 0;
  std::string text_;  ///< Framing that is still to be sent.
  Checksum checksum_{kUploadCrc};
  std::optional<Md5> md5_;
};

void PartBody::check_against(const std::optional<Checksum>& stated) const {
  if (sums_ && !checksum_)
    fail(ErrorKind::kUnavailable, "the store answered before a part had ended");
  if (stated && checksum_ && stated->kind == kUploadCrc && stated != checksum_) fail_damaged();
}

void PartBody::fail_damaged() {
  fail(ErrorKind::kUnavailable,
       "a part was damaged on its way to the store; check the network and any proxy");
}

void PartBody::set_framing(Framing framing) {
  framing_ = std::move(framing);
  framing_bytes_ = framing_.tail({kUploadCrc}).size();
  for (uint64_t offset = 0; offset < content_size();) {
    const uint64_t size = std::min(framing_.chunk_bytes, content_size() - offset);
    framing_bytes_ += framing_.head(offset, size).size();
    offset += size;
  }
}

std::unique_ptr<http::BodyReader> PartBody::open() { return std::make_unique<Reader>(*this); }

}  // namespace headrace::remote
