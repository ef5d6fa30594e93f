#include "serve/exchange.h"

#include "base/parallel.h"
#include "base/text.h"

namespace headrace::serve {
namespace {

constexpr size_t kRequestHashes = 1 << 18;
/// Room for the list of 10,000 parts, with checksums.
constexpr size_t kMaxDocumentBytes = 4 * kMiB;
constexpr std::string_view kMeterPath = "/_headrace/meter";

const Protocol& protocol_of(const Request& request) {
  return is_gcs_path(request.path) ? kGcsProtocol : kS3Protocol;
}

/// Any credentials pass, so a page in the user's browser must not get through, whether it posts
/// across sites or points a name of its own at this address.
void refuse_web_pages(const Request& request) {
  const std::string_view authority = request.header("host");
  const std::string host = lowercase(authority.substr(0, authority.find(':')));
  const bool local = host == "localhost" || host.ends_with(".localhost") ||
                     host.find_first_not_of("0123456789.") == std::string::npos;
  if (!local || !request.header("origin").empty()) {
    throw Refusal(403, "AccessDenied",
                  "the built-in store answers only programs that call it 127.0.0.1 or localhost");
  }
}

Refusal throttled(int status) { return {status, "SlowDown", "Please reduce your request rate."}; }

Response describe_meter(const Meter& meter) {
  return {.headers = {{"Content-Type", "application/json"}},
          .text = fmt::format(
              R"({{"bytes_sent":{},"bytes_received":{},"requests":{},"write_requests":{}}})",
              meter.bytes_sent, meter.bytes_received, meter.requests, meter.write_requests)};
}

}  // namespace

Service::Service(const ServerOptions& options)
    : profile(find_profile(options.profile)),
      faults(options.faults),
      limiter(profile),
      storage{Buckets(options.directory, options.mounts),
              options.tls_key.empty() ? "http" : "https"},
      times_asked(kRequestHashes) {}

Random Service::dice_for(const Request& request) {
  uint64_t hash = mix(hash_text(request.method), hash_text(request.path));
  hash = mix(hash,
             mix(hash_text(request.header("range")), hash_text(request.header("content-range"))));
  for (const char* name : {"partNumber", "name", "prefix", "continuation-token", "pageToken"}) {
    hash = mix(hash, hash_text(request.parameter(name)));
  }
  return Random(mix(mix(faults.seed(), hash), times_asked[hash % times_asked.size()]++));
}

template <typename Step>
void Exchange::attempt(Step step) {
  if (response_) return;
  try {
    step();
  } catch (const Refusal& refusal) {
    response_ = call_.protocol.describe(refusal);
  } catch (const std::exception& error) {
    response_ = call_.protocol.describe({500, "InternalError", "{}", error.what()});
  }
  if (response_) receiver_ = {};
}

Exchange::Exchange(Service& service, LiveMeter& meter, Request request)
    : meter_(meter), call_{service.storage, protocol_of(request), std::move(request)} {
  attempt([&] {
    refuse_web_pages(call_.request);
    if (call_.request.path == kMeterPath) {
      response_ = describe_meter(meter.read());
    } else {
      admit(service);
    }
  });
}

void Exchange::admit(Service& service) {
  ++meter_.requests;
  Random dice = service.dice_for(call_.request);
  first_byte_seconds_ = service.profile.first_byte_seconds(dice.next());
  route_ = call_.protocol.route(call_);
  if (route_.operation != Operation::kRead && route_.operation != Operation::kOther) {
    ++meter_.write_requests;
  }
  const bool writes = call_.request.method != "GET" && call_.request.method != "HEAD";
  if (!service.limiter.admit(call_.bucket, call_.key, writes, monotonic_seconds())) {
    throw throttled(service.profile.throttle_status);
  }
  call_.fault = service.faults.draw(route_.operation, dice);
  refuse_by_fault();
  if (route_.receive != nullptr) receiver_ = route_.receive(call_);
}

void Exchange::refuse_by_fault() const {
  const bool google = &call_.protocol == &kGcsProtocol ||
                      call_.request.header("authorization").starts_with("Bearer ");
  const Fault& fault = call_.fault;
  // No client can abort an upload whose ID it never learnt, so a lost reply does not start one.
  const bool takes_effect =
      route_.operation != Operation::kStartUpload && (fault.kind == FaultKind::kCut || fault.late);
  switch (fault.kind) {
    case FaultKind::kThrottle:
      throw throttled(google ? 429 : 503);
    case FaultKind::kExpired:
      throw Refusal(google ? 401 : 400, "ExpiredToken", "The provided token has expired.");
    case FaultKind::kReset:
    case FaultKind::kCut:
      if (takes_effect) return;
      [[fallthrough]];
    case FaultKind::kError:
    case FaultKind::kErrorIn200:
      throw Refusal(fault.kind == FaultKind::kErrorIn200 ? 200 : 500, "InternalError",
                    "An injected fault. Please try again.");
    default:
      return;
  }
}

void Exchange::receive(std::string_view bytes) {
  if (route_.receive != nullptr) meter_.bytes_received += bytes.size();
  std::string damaged;
  if (call_.fault.kind == FaultKind::kFlipUp && route_.receive != nullptr &&
      call_.request.body_size) {
    // The object's bytes are struck, not the envelope that GCS puts around them.
    const uint64_t margin = call_.request.parameter("uploadType") == "multipart" ? kKiB : 0;
    const uint64_t size = call_.request.body_size.value_or(0);
    const uint64_t point =
        size <= 2 * margin
            ? size
            : margin + static_cast<uint64_t>((size - 2 * margin) * call_.fault.fraction);
    if (point >= received_ && point - received_ < bytes.size()) {
      damaged = bytes;
      damaged[point - received_] ^= 1;
      bytes = damaged;
    }
  }
  received_ += bytes.size();
  attempt([&] {
    if (receiver_.write) return receiver_.write(bytes);
    if (call_.body.size() + bytes.size() > kMaxDocumentBytes) {
      throw Refusal(400, "MaxMessageLengthExceeded", "this request's body holds at most 4 MiB");
    }
    call_.body += bytes;
  });
}

void Exchange::add_trailer(std::string name, std::string value) {
  if (name.starts_with("x-amz-checksum-"))
    call_.request.headers.emplace_back(std::move(name), std::move(value));
}

Delivery Exchange::respond() {
  attempt([&] { response_ = receiver_.finish ? receiver_.finish() : route_.answer(call_); });
  const bool has_body = call_.request.method != "HEAD" && response_->status != 304;
  return {std::move(*response_), call_.fault, first_byte_seconds_, has_body};
}

}  // namespace headrace::serve
