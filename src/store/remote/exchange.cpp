#include "store/remote/exchange.h"

#include <algorithm>

#include "base/units.h"
#include "store/remote/call.h"
#include "store/remote/completion.h"

namespace headrace::remote {
namespace {

/// A page of 1,000 keys of the greatest length, each byte escaped, takes 4 MB.
constexpr size_t kMaxReplyBytes = 16 * kMiB;

bool is_success(int status) { return status / 100 == 2; }

class ExchangeCall final : public Call {
 public:
  using Done = std::function<void(std::exception_ptr, Outcome)>;

  ExchangeCall(Service& service, Exchange exchange, const IoContext& io, Done done)
      : Call(service, exchange.key, io,
             exchange.timeout_seconds.value_or(service.settings().timeout_seconds)),
        exchange_(std::move(exchange)),
        done_(std::move(done)) {}

 private:
  http::Request next_request() override {
    http::Request request = exchange_.request;
    if (exchange_.amend) exchange_.amend(request);
    return request;
  }
  bool may_hedge() const override { return exchange_.hedge || exchange_.request.is_read(); }

  bool wants(int status) const override {
    const std::vector<int>& expected = exchange_.expected;
    return is_success(status) || std::count(expected.begin(), expected.end(), status) > 0;
  }

  std::optional<Failure> on_reply(const http::Request& /*request*/,
                                  const http::Reply& reply) override {
    reply_ = reply;
    return std::nullopt;
  }

  size_t on_data(Bytes bytes) override {
    reply_.body += text_of(bytes);
    if (reply_.body.size() > kMaxReplyBytes) {
      fail_with(ErrorKind::kInvalidData,
                fmt::format("the reply is past the limit of {}; is the endpoint an object store?",
                            format_bytes(kMaxReplyBytes)));
    }
    return bytes.size();
  }

  std::optional<Failure> on_reply_end(const http::Request& request) override {
    if (auto failure = service().passing_failure(request, reply_)) return failure;
    try {
      if (exchange_.parse && is_success(reply_.status)) exchange_.parse(reply_);
    } catch (const Error& error) {
      return Failure{Failure::Next::kRetryBriefly, ErrorKind::kUnavailable, error.what()};
    }
    return std::nullopt;
  }

  void deliver(std::exception_ptr error) noexcept override {
    exchange_.request.pulled_body.reset();
    std::exchange(done_, nullptr)(std::move(error), {std::move(reply_), may_have_repeated()});
  }

  Exchange exchange_;
  Done done_;
  http::Reply reply_;
};

}  // namespace

void start_exchange(Service& service, Exchange exchange, const IoContext& io,
                    std::function<void(std::exception_ptr, Outcome)> done) {
  Call::launch(std::make_shared<ExchangeCall>(service, std::move(exchange), io, std::move(done)));
}

Outcome perform(Service& service, Exchange exchange, const IoContext& io) {
  Outcome result;
  Completion completion;
  start_exchange(service, std::move(exchange), io, [&](std::exception_ptr error, Outcome outcome) {
    result = std::move(outcome);
    completion.signal(std::move(error));
  });
  completion.wait();
  return result;
}

}  // namespace headrace::remote
