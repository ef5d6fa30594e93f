#include "serve/net/connection.h"

#include <unistd.h>

#include <algorithm>
#include <vector>

#include "base/parallel.h"
#include "base/text.h"

namespace headrace::serve {
namespace {

/// Small enough to stay in a core's cache between the socket and the file.
constexpr size_t kReadBytes = 256 * kKiB;
constexpr size_t kMaxWriteBytes = 4 * kMiB;
constexpr int kStepsInATurn = 16;
/// A paced connection wakes this often, and catches up on no more than this when it was held back.
constexpr double kPaceSeconds = 0.01;
constexpr uint64_t kDrops = 20;

}  // namespace

Connection::Connection(Service& service, LiveMeter& meter, int descriptor, SSL_CTX* tls)
    : service_(service),
      meter_(meter),
      socket_(descriptor, tls),
      reader_([this](Request request) { begin_request(std::move(request)); },
              [this](std::string_view bytes) {
                exchange_->receive(bytes);
                record_->bytes += bytes.size();
                charge(bytes.size(), service_.profile.bytes_per_second);
              },
              [this](std::string name, std::string value) {
                exchange_->add_trailer(std::move(name), std::move(value));
              }) {}

Connection::~Connection() { log_request(); }

Wait Connection::advance() {
  for (int step = 0; step < kStepsInATurn; ++step) {
    if (const std::optional<Wait> wait = reply_ ? send() : read()) return *wait;
  }
  return {Wait::kTurn};
}

std::optional<Wait> Connection::read() {
  if (auto wait = wait_until_due(kPaceSeconds)) return wait;
  thread_local std::vector<char> buffer(kReadBytes);
  const size_t count = socket_.read(buffer);
  if (count == 0) return blocked();
  parse({buffer.data(), count});
  return std::nullopt;
}

void Connection::begin_request(Request request) {
  if (lowercase(request.header("expect")) == "100-continue") {
    // The client is waiting, so there is room.
    socket_.write("HTTP/1.1 100 Continue\r\n\r\n", false);
    socket_.flush();
  }
  due_ = monotonic_seconds();
  record_ = RequestRecord{.start = due_};
  exchange_.emplace(service_, meter_, std::move(request));
}

void Connection::parse(std::string_view bytes) {
  try {
    if (!reader_.feed(bytes)) return;
    keep_alive_ = reader_.next_request();
    begin_reply(exchange_->respond());
  } catch (const Refusal& refusal) {
    keep_alive_ = false;
    begin_reply({kS3Protocol.describe(refusal)});
  }
  exchange_.reset();
}

void Connection::begin_reply(Delivery delivery) {
  if (!keep_alive_) delivery.response.headers.emplace_back("Connection", "close");
  const Fault fault = delivery.fault;
  const uint64_t size = delivery.has_body ? delivery.response.body_size() : 0;
  const auto point = static_cast<uint64_t>(size * fault.fraction);
  due_ = std::max(due_, monotonic_seconds()) + delivery.first_byte_seconds;

  Reply reply{.head = delivery.response.head(), .end = size};
  reply.delivery = std::move(delivery);
  reply.bytes_per_second = service_.profile.bytes_per_second;
  reply.slice = reply.bytes_per_second > 0 ? reply.bytes_per_second * kPaceSeconds : size;
  if (fault.kind == FaultKind::kReset || fault.kind == FaultKind::kCut) {
    keep_alive_ = false;
    reply.end = fault.kind == FaultKind::kCut ? point : 0;
    if (fault.kind == FaultKind::kReset || size == 0) reply.head.clear();
    if (fault.kind == FaultKind::kReset) socket_.reset_on_close();
  } else if (fault.kind == FaultKind::kFlipDown && reply.delivery.response.file && size > 0) {
    const Response& response = reply.delivery.response;
    if (pread(response.file.get(), &reply.flipped, 1, response.file_offset + point) == 1) {
      reply.flipped ^= 1;
      reply.flip_at = point;
    }
  } else if (fault.kind == FaultKind::kStall && fault.late && point > 0) {
    reply.stall_at = point;
  } else if (fault.kind == FaultKind::kDrip && size > 0) {
    if (reply.bytes_per_second == 0 || size / fault.seconds < reply.bytes_per_second) {
      reply.bytes_per_second = size / fault.seconds;
      reply.slice = std::min(reply.slice, ceil_div(size, kDrops));
    }
  } else if (fault.kind == FaultKind::kStall || fault.kind == FaultKind::kDrip) {
    due_ += fault.seconds;
  }
  reply_ = std::move(reply);
}

std::optional<Wait> Connection::send() {
  Reply& reply = *reply_;
  if (!reply.started) return release_slice();
  if (!reply.head.empty()) {
    const size_t count = socket_.write(reply.head, reply.released > 0);
    if (count == 0) return blocked();
    reply.head.erase(0, count);
    if (record_ && record_->status == 0) {
      record_->first_byte = monotonic_seconds();
      record_->status = reply.delivery.response.status;
    }
    return std::nullopt;
  }
  if (reply.sent == reply.released) {
    if (!socket_.flush()) return blocked();
    return reply.sent == reply.end ? finish_reply() : release_slice();
  }
  const Response& response = reply.delivery.response;
  size_t length = std::min<uint64_t>(reply.released - reply.sent, kMaxWriteBytes);
  if (reply.flip_at > reply.sent) length = std::min<uint64_t>(length, *reply.flip_at - reply.sent);
  size_t count = 0;
  if (reply.flip_at == reply.sent) {
    count = socket_.write({&reply.flipped, 1}, false);
  } else if (response.file) {
    count = socket_.write_file(response.file.get(), response.file_offset + reply.sent, length);
  } else {
    count = socket_.write(std::string_view(response.text).substr(reply.sent, length), false);
  }
  if (count == 0) return blocked();
  if (response.file) meter_.bytes_sent += count;
  reply.sent += count;
  return std::nullopt;
}

std::optional<Wait> Connection::release_slice() {
  Reply& reply = *reply_;
  reply.started = true;
  if (reply.stall_at == reply.sent) {
    reply.stall_at.reset();
    due_ = monotonic_seconds() + reply.delivery.fault.seconds;
  }
  reply.released = std::min(reply.sent + reply.slice, reply.stall_at.value_or(reply.end));
  charge(reply.released - reply.sent, reply.bytes_per_second);
  return wait_until_due(0);
}

std::optional<Wait> Connection::finish_reply() {
  log_request();
  reply_.reset();
  if (!keep_alive_) return Wait{Wait::kClosed};
  parse({});  // The next request may have come with the last.
  if (reply_ || socket_.holds_input()) return std::nullopt;
  return Wait{Wait::kInput};
}

void Connection::log_request() {
  if (record_ && meter_.log.recording()) {
    record_->end = monotonic_seconds();
    if (record_->status == 0) record_->first_byte = record_->end;
    if (reply_) record_->bytes += reply_->sent;
    meter_.log.add(*record_);
  }
  record_.reset();
}

void Connection::charge(uint64_t bytes, double bytes_per_second) {
  if (bytes_per_second == 0) return;
  due_ = std::max(due_, monotonic_seconds() - kPaceSeconds) + bytes / bytes_per_second;
}

std::optional<Wait> Connection::wait_until_due(double slack) const {
  const double seconds = due_ - monotonic_seconds();
  return seconds > slack ? std::optional(Wait{Wait::kTime, seconds}) : std::nullopt;
}

Wait Connection::blocked() const {
  switch (socket_.obstacle()) {
    case Socket::Obstacle::kNeedsInput:
      return {Wait::kInput};
    case Socket::Obstacle::kNeedsRoom:
      return {Wait::kRoom};
    default:
      return {Wait::kClosed};
  }
}

}  // namespace headrace::serve
