#include "store/remote/call.h"

#include <algorithm>

#include "base/log.h"
#include "base/parallel.h"
#include "base/request_log.h"
#include "base/text.h"
#include "base/units.h"
#include "store/credentials/credentials.h"
#include "store/http/secrets.h"

namespace headrace::remote {
namespace {

using Next = Failure::Next;
constexpr double kTick = http::EventLoop::kTickSeconds;

constexpr int kMaxRedirects = 10;
constexpr int kAttemptsAtAbsentServer = 3;
/// An attempt that moves no byte for this share of the timeout is replaced.
constexpr double kIdleShareOfTimeout = 0.25;
/// An upload is hedged later: its last megabytes wait unseen in the kernel, then on the store's
/// disk.
constexpr double kUploadPatience = 16;
// What a paused call waits for may need a request that is queued behind it. So after a while it
// gives up its slot, and then, if others wait for one, its connection.
constexpr double kPauseThatYieldsSlot = 0.1;
constexpr double kPauseThatYieldsConnection = 1;
constexpr size_t kMaxErrorBody = 64 * kKiB;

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
      started_at_(monotonic_seconds()),
      patience_(timeout_seconds) {}

template <typename Body>
void Call::guarded(Body&& body) noexcept {
  try {
    body();
  } catch (...) {
    finish(std::current_exception());
  }
}

void Call::fail_with(ErrorKind kind, std::string_view message) const {
  std::string text = fmt::format("{}: {}", service_->url(key_), message);
  if (attempts_ > 0) {
    text += fmt::format(" [{} in {}{}]", counted(attempts_, "attempt"),
                        format_seconds(monotonic_seconds() - started_at_),
                        request_id_.empty() ? "" : ", request id " + request_id_);
  }
  throw Error(kind, printable(text));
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
  if (state_ == State::kYielded) return request_slot();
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
  if (loop_->has_room()) return send_first();
  state_ = State::kWaitingForConnection;
  queued_at_ = monotonic_seconds();
  loop_->wait_for_room([self = shared_from_this()] {
    if (self->state_ != State::kFinished) self->guarded([&] { self->send_first(); });
  });
}

void Call::send_first() {
  try {
    state_ = send(first_) ? State::kRunning : State::kBlocked;
    if (state_ == State::kBlocked) release_slot();
  } catch (const credentials::RenewalError& error) {
    back_off({Next::kRetry, error.kind(), error.what()});
  }
}

void Call::release_slot() {
  if (std::exchange(has_slot_, false)) traffic_.leave();
}

bool Call::send(Attempt& attempt) {
  http::Request request = next_request();
  Authorization authorization;
  try {
    if (!service_->authorize(request, authorization)) return false;
    start_attempt(attempt, std::move(request), std::move(authorization));
  } catch (const credentials::RenewalError&) {
    if (&attempt == &hedge_) return false;
    throw;
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(printable(service_->url(key_)))) throw;
    fail_with(error.kind(), error.what());
  }
  ++attempts_;
  return true;
}

void Call::start_attempt(Attempt& attempt, http::Request request, Authorization authorization) {
  const double now = monotonic_seconds();
  attempt = {.transfer = loop_->send(std::move(request), service_->settings().network, *this),
             .authorization = std::move(authorization),
             .sent_at = now,
             .wait_began_at = now};
  if (io_.counters != nullptr) ++io_.counters->requests;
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
  if (is_logged(LogLevel::kDebug)) {
    log_at(LogLevel::kDebug, "{} {}: status {}, {} in {}", transfer.request().method,
           service_->url(key_), transfer.reply().status,
           format_bytes(transfer.bytes_sent() + transfer.bytes_received()),
           format_seconds(monotonic_seconds() - attempt.sent_at));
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
    if (io_.counters != nullptr) flush_counters(*io_.counters);
    if (is_paused()) return wait_in_pause();
    paused_seconds_ = 0;
    const double now = monotonic_seconds();
    if (state_ == State::kQueued || state_ == State::kWaitingForConnection) {
      // Waiting for a turn is fine for as long as those ahead get somewhere. Those ahead of a first
      // connection may be for other stores, and have deadlines of their own.
      const bool may_time_out = state_ == State::kQueued || last_failure_;
      const double waited = now - std::max(queued_at_, traffic_.progressed_at());
      if (may_time_out && waited > patience_.timeout_seconds()) time_out();
      return;
    }
    const bool is_excused = state_ == State::kBlocked
                                ? service_->authorize_has_deadline()
                                : state_ == State::kBackingOff && last_failure_->waits_for_quota;
    if (!is_excused) patience_.on_time_passed(kTick);
    if (state_ == State::kRunning) {
      if (hedge_.transfer && !hedge_.transfer->waits_for_body()) watch(hedge_, now);
      watch(first_, now);
    }
    if (patience_.has_run_out()) time_out();
    if (state_ == State::kBlocked || (state_ == State::kBackingOff && now >= resume_at_)) {
      request_slot();
    }
  });
}

void Call::wait_in_pause() {
  paused_seconds_ += kTick;
  if (paused_seconds_ >= kPauseThatYieldsSlot) release_slot();
  if (paused_seconds_ >= kPauseThatYieldsConnection && paused_ && state_ == State::kRunning &&
      loop_->is_crowded() && may_hedge()) {
    drop(first_);
    state_ = State::kYielded;
  }
}

void Call::time_out() const {
  const bool denied = last_failure_ && last_failure_->kind == ErrorKind::kPermissionDenied;
  const char* cause = state_ == State::kBlocked ? " while waiting for credentials" : "";
  fail_with(
      denied ? ErrorKind::kPermissionDenied : ErrorKind::kUnavailable,
      fmt::format("no progress for {}{}; try again later, or raise the storage option timeout",
                  format_seconds(patience_.timeout_seconds()),
                  last_failure_ ? ", last because " + last_failure_->message : cause));
}

void Call::watch(Attempt& attempt, double now) {
  const http::Transfer& transfer = *attempt.transfer;
  const uint64_t bytes = transfer.bytes_sent() + transfer.bytes_received();
  attempt.idle_seconds = bytes == attempt.bytes_seen ? attempt.idle_seconds + kTick : 0;
  if (patience_.on_bytes(bytes - attempt.bytes_seen, bytes)) traffic_.on_bytes_moved(now);
  attempt.bytes_seen = bytes;
  if (attempt.idle_seconds >= patience_.timeout_seconds() * kIdleShareOfTimeout) {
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
  if (&attempt != &newest || !service_->settings().hedge || !loop_->has_room() || !may_hedge())
    return;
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
    note_answer_from(http::split_url(transfer.request().url).host);
    request_id_ = service_->request_id(transfer.reply());
    if (transfer.body_size() == 0) {
      traffic_.on_progress(attempt.wait(), attempt.wait_seconds, attempt.sent_at, now);
      if (transfer.reply().status / 100 == 2) {
        traffic_.on_good_reply(now - attempt.sent_at, attempt.wait_seconds);
      }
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
  guarded([&] {
    Attempt& attempt = attempt_of(transfer);
    std::optional<Failure> failure;
    if (error != nullptr) {
      failure = explain(transfer, *error);
    } else if (attempt.accepted) {
      failure = on_reply_end(transfer.request());
    } else if (auto next = with_context(service_->url(key_), [&] {
                 return http::redirected(transfer.request(), transfer.reply());
               })) {
      const int redirects = attempt.redirects + 1;
      if (redirects > kMaxRedirects)
        fail_with(ErrorKind::kUnavailable, "redirects without end; check the URL");
      Authorization authorization = attempt.authorization;
      drop(attempt);
      start_attempt(attempt, std::move(*next), std::move(authorization));
      attempt.redirects = redirects;
      return;
    } else {
      failure = service_->passing_failure(transfer.request(), transfer.reply());
      if (!failure)
        failure = service_->diagnose(transfer.request(), attempt.authorization, transfer.reply());
    }
    if (state_ == State::kFinished) return;
    if (failure) return on_failure(attempt, std::move(*failure));
    if (hedge_.transfer) traffic_.on_needless_hedge();
    drain_and_finish();
  });
}

Failure Call::explain(const http::Transfer& transfer, const http::TransportError& error) const {
  using Kind = http::TransportError::Kind;
  const bool looks_absent = error.kind == Kind::kNoSuchHost ||
                            (error.kind == Kind::kUnreachable && !service_->may_be_restarting());
  const bool is_mistake = looks_absent && attempts_ >= kAttemptsAtAbsentServer &&
                          !has_ever_answered(http::split_url(transfer.request().url).host);
  return {error.kind == Kind::kFinal || is_mistake ? Next::kGiveUp : Next::kRetry,
          ErrorKind::kUnavailable, error.message};
}

void Call::on_failure(Attempt& attempt, Failure failure) {
  failure.message = http::without_secrets(failure.message, attempt.transfer->request());
  if (failure.next == Next::kGiveUp) fail_with(failure.kind, failure.message);
  // The end of a quota says nothing of how many requests the store bears at once.
  if (failure.next == Next::kSlowDown && !failure.waits_for_quota) {
    traffic_.on_throttled(attempt.sent_at, monotonic_seconds());
  }
  may_have_repeated_ = true;
  drop(attempt);
  if (!first_.transfer) std::swap(first_, hedge_);
  if (!first_.transfer) back_off(failure);
}

void Call::back_off(const Failure& failure) {
  last_failure_ = failure;
  const std::optional<double> wait = patience_.after(failure);
  if (!wait && patience_.has_run_out()) time_out();
  if (!wait && failure.min_wait_seconds > 0) {
    fail_with(failure.kind, fmt::format("{} and asks for a pause of {}; try again then",
                                        failure.message, format_seconds(failure.min_wait_seconds)));
  }
  if (!wait) fail_with(failure.kind, failure.message);
  release_slot();
  state_ = State::kBackingOff;
  const double now = monotonic_seconds();
  resume_at_ = now + *wait;
  if (io_.counters != nullptr) ++io_.counters->retries;

  const std::string url = service_->url(key_);
  log_at(LogLevel::kInfo, "{}: retrying in {} after attempt {}{}: {}", url, format_seconds(*wait),
         attempts_, request_id_.empty() ? "" : ", request id " + request_id_, failure.message);
  if (failure.waits_for_quota && traffic_.take_warning(now)) {
    log_at(LogLevel::kWarning, "{}: waiting {} for the rate limit to reset: {}", url,
           format_seconds(failure.min_wait_seconds), failure.message);
  } else if (patience_.is_worth_a_warning() && traffic_.take_warning(now)) {
    log_at(LogLevel::kWarning, "{}: retrying for up to {}: {}", url,
           format_seconds(patience_.timeout_seconds()), failure.message);
  }
}

}  // namespace headrace::remote
