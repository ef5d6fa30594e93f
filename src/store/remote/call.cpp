#include "store/remote/call.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "base/random.h"
#include "base/request_log.h"
#include "base/units.h"

namespace headrace::remote {
namespace {

using Next = Failure::Next;
constexpr double kTick = http::EventLoop::kTickSeconds;

constexpr int kMaxFailures = 10;
constexpr int kMaxBriefFailures = 6;
constexpr double kFirstBackOffSeconds = 0.025;
constexpr double kMaxBackOffSeconds = 5;
/// Fewer bytes than this do not put off the deadline, so a trickle cannot hold a call for ever.
constexpr uint64_t kProgressBytes = 64 * kKiB;
/// An attempt that moves no byte for this share of the timeout is replaced.
constexpr double kIdleShareOfTimeout = 0.25;
/// An upload is hedged later: its last megabytes wait unseen in the kernel, then on the store's
/// disk.
constexpr double kUploadPatience = 16;
/// A call that has been paused for this long no longer keeps others waiting.
constexpr double kPauseThatYieldsSeconds = 0.1;
constexpr size_t kMaxErrorBody = 64 * kKiB;

/// Between half and all of an exponentially growing wait, so that clients do not return in step.
double back_off_seconds(int failures) {
  const double full = std::min(std::ldexp(kFirstBackOffSeconds, failures - 1), kMaxBackOffSeconds);
  return full * (1 + Random(hash_text(random_token())).uniform()) / 2;
}

}  // namespace

void Call::launch(const std::shared_ptr<Call>& call) {
  try {
    http::EventLoop::submit(call);
  } catch (...) {
    call->deliver(std::current_exception());
  }
}

Call::Call(Service& service, std::string key, IoContext io, double timeout_seconds)
    : service_(service.shared_from_this()),
      traffic_(service.traffic()),
      key_(std::move(key)),
      io_(std::move(io)),
      timeout_seconds_(timeout_seconds) {}

template <typename Body>
void Call::guarded(Body&& body) noexcept {
  try {
    body();
  } catch (...) {
    finish(std::current_exception());
  }
}

void Call::fail_with(ErrorKind kind, std::string_view message) const {
  fail(kind, "{}: {}", service_->url(key_), message);
}

void Call::start(http::EventLoop& loop) noexcept {
  loop_ = &loop;
  guarded([&] {
    wake_ = [&loop, weak = weak_from_this()] {
      loop.post([weak] {
        if (const auto self = weak.lock()) self->guarded([&] { self->resume(); });
      });
    };
    request_slot();
  });
}

void Call::pause() {
  paused_ = true;
  drop(hedge_);
}

void Call::resume() {
  if (!std::exchange(paused_, false)) return;
  paused_seconds_ = 0;
  if (state_ == State::kDraining) return drain_and_finish();
  if (!first_.transfer) return;
  first_.wait_began_at = monotonic_seconds();
  first_.transfer->resume_receiving();
}

bool Call::is_paused() const {
  return paused_ || (first_.transfer && first_.transfer->waits_for_body());
}

void Call::drain_and_finish() {
  if (!paused_) drain();
  if (!paused_) return finish();
  state_ = State::kDraining;
  drop(first_);
  release_slot();
}

void Call::request_slot() {
  throw_if_stopped(io_.stop);
  state_ = State::kQueued;
  if (traffic_.try_enter()) return use_slot();
  queued_at_ = monotonic_seconds();
  traffic_.enter_later([self = shared_from_this()]() mutable {
    http::EventLoop& loop = *self->loop_;
    loop.post([self = std::move(self)] { self->guarded([&] { self->use_slot(); }); });
  });
}

void Call::use_slot() {
  has_slot_ = true;
  if (state_ == State::kFinished) return release_slot();
  if (send(first_)) {
    state_ = State::kRunning;
  } else {
    state_ = State::kBlocked;
    release_slot();
  }
}

void Call::release_slot() {
  if (std::exchange(has_slot_, false)) traffic_.leave();
}

bool Call::send(Attempt& attempt) {
  http::Request request = next_request();
  Grant grant;
  try {
    if (!service_->authorize(request, grant)) return false;
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(service_->url(key_))) throw;
    fail_with(error.kind(), error.what());
  }
  const double now = monotonic_seconds();
  attempt = {.transfer = loop_->send(std::move(request), service_->settings().network, *this),
             .grant = std::move(grant),
             .sent_at = now,
             .wait_began_at = now};
  ++attempts_;
  if (io_.counters != nullptr) ++io_.counters->requests;
  return true;
}

void Call::drop(Attempt& attempt) {
  if (!attempt.transfer) return;
  http::Transfer& transfer = *attempt.transfer;
  if (transfer.bytes_sent() > 0 && io_.counters != nullptr) {
    io_.counters->bytes_written += transfer.bytes_sent();
  }
  if (RequestLog& log = client_request_log(); log.recording()) {
    const double now = monotonic_seconds();
    log.add({attempt.sent_at, attempt.answered ? attempt.answered_at : now, now,
             transfer.bytes_sent() + transfer.bytes_received(), transfer.reply().status});
  }
  attempt = {};
}

void Call::finish(std::exception_ptr error) {
  if (std::exchange(state_, State::kFinished) == State::kFinished) return;
  drop(first_);
  drop(hedge_);
  if (!error) traffic_.on_success(monotonic_seconds());
  release_slot();
  if (io_.counters != nullptr) flush_counters(*io_.counters);
  loop_->post([self = shared_from_this(), error = std::move(error)]() mutable {
    self->loop_->remove(*self);
    self->deliver(std::move(error));
  });
}

void Call::tick() noexcept {
  if (state_ == State::kFinished) return;
  guarded([&] {
    throw_if_stopped(io_.stop);
    if (is_paused()) {
      // What it waits for may need a request that is queued behind it.
      if ((paused_seconds_ += kTick) >= kPauseThatYieldsSeconds) release_slot();
      if (io_.counters != nullptr) flush_counters(*io_.counters);
      return;
    }
    if (state_ == State::kBlocked) return request_slot();
    const double now = monotonic_seconds();
    if (state_ == State::kQueued) {
      // Waiting for a turn is fine for as long as those ahead get somewhere.
      if (now - std::max(queued_at_, traffic_.progressed_at()) > timeout_seconds_) time_out();
      return;
    }
    check_deadline(now);
    if (state_ == State::kBackingOff) {
      if (now >= resume_at_) request_slot();
      return;
    }
    if (io_.counters != nullptr) flush_counters(*io_.counters);
    if (hedge_.transfer && !hedge_.transfer->waits_for_body()) watch(hedge_, now);
    watch(first_, now);
  });
}

void Call::check_deadline(double now) {
  seconds_since_progress_ += kTick;
  if (bytes_since_progress_ >= kProgressBytes) {
    bytes_since_progress_ = 0;
    seconds_since_progress_ = 0;
    traffic_.on_bytes_moved(now);
  }
  if (seconds_since_progress_ >= timeout_seconds_) time_out();
}

void Call::time_out() const {
  fail_with(
      ErrorKind::kUnavailable,
      fmt::format("no progress for {} in {} attempts{}; try again later, or raise the storage "
                  "option timeout",
                  format_seconds(timeout_seconds_), attempts_,
                  last_failure_.empty() ? "" : ", last because " + last_failure_));
}

void Call::watch(Attempt& attempt, double now) {
  const http::Transfer& transfer = *attempt.transfer;
  const uint64_t bytes = transfer.bytes_sent() + transfer.bytes_received();
  attempt.idle_seconds = bytes == attempt.bytes_seen ? attempt.idle_seconds + kTick : 0;
  // A body that is sent again and again is no progress.
  if (attempt.accepted || throttles_ < kMaxFailures) {
    bytes_since_progress_ += bytes - attempt.bytes_seen;
  }
  attempt.bytes_seen = bytes;
  if (attempt.idle_seconds >= timeout_seconds_ * kIdleShareOfTimeout) {
    return on_failure(attempt, {Next::kRetry, ErrorKind::kUnavailable,
                                http::split_url(transfer.request().url).origin() + " fell silent"});
  }

  attempt.wait_seconds += kTick;
  if (const uint64_t megabytes = bytes / kMiB; megabytes > attempt.megabytes) {
    traffic_.on_progress(Traffic::Wait::kNextMegabyte, attempt.wait_seconds, attempt.sent_at, now);
    attempt.megabytes = megabytes;
    attempt.wait_seconds = 0;
    attempt.wait_began_at = now;
  }
  // A hedge that is stuck too is replaced in its turn.
  const Attempt& newest = hedge_.transfer ? hedge_ : first_;
  if (&attempt != &newest || !service_->settings().hedge || !may_hedge()) return;
  const double waited = attempt.wait_seconds / (hedge_.transfer ? 2 : 1) /
                        (transfer.body_size() == 0 ? 1 : kUploadPatience);
  if (traffic_.take_hedge(attempt.wait(), waited, attempt.wait_began_at, now) && send(hedge_) &&
      io_.counters != nullptr) {
    ++io_.counters->hedges;
  }
}

Call::Attempt& Call::attempt_of(const http::Transfer& transfer) {
  return hedge_.transfer.get() == &transfer ? hedge_ : first_;
}

void Call::on_head(http::Transfer& transfer) noexcept {
  guarded([&] {
    Attempt& attempt = attempt_of(transfer);
    const double now = monotonic_seconds();
    if (transfer.body_size() == 0) {
      traffic_.on_progress(attempt.wait(), attempt.wait_seconds, attempt.sent_at, now);
    }
    attempt.answered = true;
    attempt.answered_at = now;
    attempt.wait_seconds = 0;
    attempt.wait_began_at = now;
    if (!wants(transfer.reply().status)) return;

    // The newest reply to arrive has the sink to itself.
    if (&attempt == &hedge_) {
      std::swap(first_, hedge_);
    } else if (hedge_.transfer) {
      traffic_.on_needless_hedge();
    }
    drop(hedge_);
    first_.accepted = true;
    if (const auto failure = on_reply(transfer.request(), transfer.reply())) {
      on_failure(first_, *failure);
    }
  });
}

size_t Call::on_body(http::Transfer& transfer, Bytes bytes) noexcept {
  size_t taken = bytes.size();
  guarded([&] {
    if (attempt_of(transfer).accepted) {
      taken = paused_ ? 0 : on_data(bytes);
      return;
    }
    std::string& body = transfer.reply().body;
    body += text_of(bytes);
    if (body.size() > kMaxErrorBody) on_end(transfer, nullptr);
  });
  return taken;
}

void Call::on_end(http::Transfer& transfer, const http::TransportError* error) noexcept {
  using Kind = http::TransportError::Kind;
  guarded([&] {
    Attempt& attempt = attempt_of(transfer);
    std::optional<Failure> failure;
    if (error != nullptr) {
      failure = {Next::kRetry, ErrorKind::kUnavailable, error->message};
      if (error->kind == Kind::kFinal) failure->next = Next::kGiveUp;
      // An endpoint that never worked is more likely mistyped than down for a moment.
      if (error->kind == Kind::kUnreachable && !traffic_.has_answered() && failures_ >= 2) {
        failure->next = Next::kGiveUp;
      }
    } else if (attempt.accepted) {
      failure = on_reply_end(transfer.request());
    } else {
      failure = service_->passing_failure(transfer.request(), transfer.reply());
      if (!failure)
        failure = service_->diagnose(transfer.request(), attempt.grant, transfer.reply());
    }
    if (state_ == State::kFinished) return;
    if (failure) return on_failure(attempt, *failure);
    if (hedge_.transfer) traffic_.on_needless_hedge();
    drain_and_finish();
  });
}

void Call::on_failure(Attempt& attempt, const Failure& failure) {
  if (failure.next == Next::kGiveUp) fail_with(failure.kind, failure.message);
  if (failure.next == Next::kSlowDown) traffic_.on_throttled(attempt.sent_at, monotonic_seconds());
  may_have_repeated_ = true;
  last_failure_ = failure.message;
  drop(attempt);
  if (!first_.transfer) std::swap(first_, hedge_);
  if (!first_.transfer) back_off(failure);
}

void Call::back_off(const Failure& failure) {
  // Throttling passes, so only the deadline limits those retries.
  const int count = failure.next == Next::kSlowDown ? ++throttles_ : ++failures_;
  if ((failure.next == Next::kRetry && count >= kMaxFailures) ||
      (failure.next == Next::kRetryBriefly && count >= kMaxBriefFailures)) {
    fail_with(failure.kind,
              fmt::format("{}; gave up after {} attempts", failure.message, attempts_));
  }
  if (failure.min_wait_seconds >= timeout_seconds_) {
    fail_with(failure.kind, fmt::format("{} and asks for a pause of {}; try again then",
                                        failure.message, format_seconds(failure.min_wait_seconds)));
  }
  release_slot();
  state_ = State::kBackingOff;
  resume_at_ = monotonic_seconds() + failure.min_wait_seconds + back_off_seconds(count);
  if (io_.counters != nullptr) ++io_.counters->retries;
}

}  // namespace headrace::remote
