#include "store/remote/ranged_read.h"

#include <algorithm>
#include <limits>

#include "base/units.h"
#include "store/remote/call.h"
#include "store/remote/completion.h"

namespace headrace::remote {
namespace {

/// A reply that does not state its length is held whole, since the sink must be told the length.
constexpr uint64_t kMaxUnsizedBytes = 256 * kMiB;
/// An object up to this size is checked before the sink sees it, so a bad copy can be read again.
constexpr uint64_t kMaxCheckedFirstBytes = kMiB;

Failure bad_reply(std::string message) {
  return {Failure::Next::kRetry, ErrorKind::kUnavailable, std::move(message)};
}

/// Checks each reply's range and version before a byte of it reaches the sink, and after a failure
/// asks only for the rest.
class ReadCall final : public Call {
 public:
  ReadCall(Service& service, http::Request whole_object, ReadRequest request, ReadSink& sink,
           const IoContext& io)
      : Call(service, request.key, io, service.settings().timeout_seconds),
        whole_object_(std::move(whole_object)),
        request_(std::move(request)),
        sink_(sink),
        next_(request_.offset),
        end_(next_ + std::min(request_.length.value_or(kNoEnd), kNoEnd - next_)) {}

 private:
  static constexpr uint64_t kNoEnd = std::numeric_limits<uint64_t>::max();

  http::Request next_request() override {
    if (size_ && request_.version.empty()) {
      fail_with(ErrorKind::kUnavailable,
                "the reply was cut short, and without an ETag or a date from the server the rest "
                "might come from another version; try again");
    }
    http::Request request = whole_object_;
    if (!request_.version.empty()) service().require_version(request, request_.version);
    ranged_ = !past_the_end_ && (next_ > 0 || end_ != kNoEnd);
    if (ranged_) {
      request.headers.emplace_back(
          "range", end_ == kNoEnd
                       ? fmt::format("bytes={}-", next_)
                       : fmt::format("bytes={}-{}", next_, std::max(end_, next_ + 1) - 1));
    }
    return request;
  }

  bool may_hedge() const override {
    return !size_ || (!request_.version.empty() && service().honours_ranges());
  }

  bool wants(int status) const override {
    return status == 200 || status == 206 || (status == 416 && ranged_ && !size_);
  }

  std::optional<Failure> on_reply(const http::Request& /*request*/,
                                  const http::Reply& reply) override {
    unsized_.reset();
    const auto range = http::parse_content_range(reply.header("content-range"));
    // Some servers answer a range past the end with an empty 206.
    if (reply.status == 416 || (reply.status == 206 && !range && ranged_ && !size_)) {
      // That reply tells neither size nor version; the head of a plain GET does.
      past_the_end_ = true;
      return bad_reply("the range starts past the end");
    }
    reply_version_ = service().version_of(reply);
    if (!size_ && request_.verify) stated_ = service().stated_checksum(reply);
    if (reply.status == 206) {
      if (!range || range->begin > next_) return bad_reply("the server sent another range");
      service().set_honours_ranges(true);
      adopt(*range);
    } else if (reply_version_.empty() && !request_.version.empty() &&
               reply.header("content-type").ends_with("/xml")) {
      return bad_reply("the server sent a document in place of the object");
    } else if (const auto size = http::parse_unsigned(reply.header("content-length"))) {
      adopt_whole(*size);
    } else {
      unsized_.emplace();
    }
    return std::nullopt;
  }

  void adopt_whole(uint64_t size) {
    if (ranged_ && size > 0 && (next_ > 0 || end_ < size)) service().set_honours_ranges(false);
    adopt({0, size, size});
  }

  void adopt(const http::ContentRange& range) {
    const bool other_version =
        !reply_version_.empty() && !request_.version.empty() && reply_version_ != request_.version;
    if (other_version || (size_ && *size_ != range.object_size)) {
      fail_with(ErrorKind::kChanged, "changed while it was being read; run again once it is final");
    }
    position_ = range.begin;
    reply_end_ = range.end;
    if (!size_) {
      size_ = range.object_size;
      if (request_.version.empty()) request_.version = reply_version_;
      const uint64_t length = clipped_length(request_, *size_);
      end_ = next_ + length;
      if (length != *size_) stated_.reset();
      if (stated_) {
        received_ = {stated_->kind};
        holds_back_ = holds_back_ || length <= kMaxCheckedFirstBytes;
        if (holds_back_) held_.reserve(length);
      }
      sink_.begin({key(), *size_, request_.version}, length);
    }
    finish_if_rest_is_unwanted();
  }

  size_t on_data(Bytes bytes) override {
    uncounted_ += bytes.size();
    if (!unsized_) {
      const size_t taken = pass_on(bytes);
      uncounted_ -= bytes.size() - taken;
      return taken;
    }
    *unsized_ += text_of(bytes);
    if (unsized_->size() > kMaxUnsizedBytes) {
      fail_with(ErrorKind::kInvalidData,
                fmt::format("the server states no length, and such a reply is limited to {}; copy "
                            "the file to a disk or an object store",
                            format_bytes(kMaxUnsizedBytes)));
    }
    return bytes.size();
  }

  /// Passes on those of the reply's next bytes that are wanted and new. Returns how far it got.
  size_t pass_on(Bytes bytes) {
    const uint64_t begin = std::exchange(position_, position_ + bytes.size());
    const uint64_t stop = std::min({position_, end_, reply_end_});
    if (stop > next_) {
      Bytes fresh = bytes.subspan(next_ - begin, stop - next_);
      if (holds_back_) {
        held_ += text_of(fresh);
      } else {
        fresh = fresh.first(give(fresh));
        forgive_failures();
      }
      if (stated_) received_.add(fresh);
      next_ += fresh.size();
      if (next_ < stop) position_ = next_;
    }
    finish_if_rest_is_unwanted();
    return position_ - begin;
  }

  /// Writes to the sink until it has no room, which pauses the call. Returns how much it took.
  size_t give(Bytes bytes) {
    size_t given = 0;
    while (given < bytes.size()) {
      const size_t count = std::min(bytes.size() - given, sink_.room(bytes.size() - given, wake()));
      if (count == 0) {
        pause();
        break;
      }
      sink_.write(bytes.subspan(given, count));
      given += count;
    }
    return given;
  }

  /// A reply that ends where the read does is left to end by itself, which keeps the connection.
  void finish_if_rest_is_unwanted() {
    if (next_ == end_ && position_ != reply_end_ && !stated_ && !holds_back_) finish();
  }

  std::optional<Failure> on_reply_end(const http::Request& /*request*/) override {
    if (unsized_) {
      holds_back_ = true;
      adopt_whole(unsized_->size());
      pass_on(bytes_of(*unsized_));
      unsized_.reset();
    }
    if (next_ < end_) return bad_reply("the server sent only part of the range");
    if (!stated_ || received_ == *stated_) return std::nullopt;
    Failure mismatch{Failure::Next::kGiveUp, ErrorKind::kInvalidData,
                     fmt::format("the bytes that arrived do not match the store's {} checksum; try "
                                 "again, and if it happens again the stored object is damaged",
                                 name_of(stated_->kind))};
    if (held_.size() == *size_ && !request_.version.empty()) {
      mismatch.next = Failure::Next::kRetryBriefly;
      held_.clear();
      received_ = {stated_->kind};
      next_ = 0;
    }
    return mismatch;
  }

  void drain() override { drained_ += give(bytes_of(held_).subspan(drained_)); }

  void flush_counters(IoCounters& counters) override {
    if (uncounted_ > 0) counters.bytes_read += std::exchange(uncounted_, 0);
  }

  void deliver(std::exception_ptr error) noexcept override { sink_.finish(std::move(error)); }

  const http::Request whole_object_;
  ReadRequest request_;  ///< Its version is set by the first reply.
  ReadSink& sink_;
  std::optional<uint64_t> size_;  ///< Of the object; set once the sink has begun.
  // Offsets in the object.
  uint64_t next_;  ///< Of the first byte that has not been passed on.
  uint64_t end_;
  uint64_t position_ = 0;  ///< Of the reply's next byte; never past `next_` while bytes are wanted.
  uint64_t reply_end_ = 0;

  std::string reply_version_;
  std::optional<std::string> unsized_;
  std::optional<Checksum> stated_;  ///< Set if the read is checked.
  Checksum received_;
  /// Whether bytes go to `held_`, and to the sink only once the reply has ended.
  bool holds_back_ = false;
  std::string held_;
  size_t drained_ = 0;
  bool ranged_ = false;
  bool past_the_end_ = false;
  uint64_t uncounted_ = 0;
};

struct StatSink final : ReadSink {
  void begin(const ObjectInfo& found, uint64_t /*length*/) override { object = found; }
  void write(Bytes /*bytes*/) override {}
  void finish(std::exception_ptr error) noexcept override { completion.signal(std::move(error)); }

  ObjectInfo object;
  Completion completion;
};

}  // namespace

void start_read(Service& service, http::Request whole_object, ReadRequest request, ReadSink& sink,
                const IoContext& io) {
  Call::launch(
      std::make_shared<ReadCall>(service, std::move(whole_object), std::move(request), sink, io));
}

std::optional<ObjectInfo> stat_by_reading(Store& store, const std::string& key,
                                          const IoContext& io) {
  if (key.empty() || key.ends_with('/')) return std::nullopt;
  StatSink sink;
  store.read({key, 0, 1}, sink, io);
  try {
    sink.completion.wait();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kNotFound) return std::nullopt;
    throw;
  }
  return std::move(sink.object);
}

}  // namespace headrace::remote
