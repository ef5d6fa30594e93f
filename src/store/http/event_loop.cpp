#include "store/http/event_loop.h"

#include <curl/curl.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>

#include "base/error.h"
#include "base/parallel.h"
#include "base/per_process.h"
#include "store/descriptor_budget.h"
#include "store/http/sockets.h"
#include "store/store_threads.h"

namespace headrace::http {
namespace {

/// A loop takes this many jobs before another one is started.
constexpr int kLightLoad = 2;
constexpr int kMaxEvents = 1024;

thread_local EventLoop* current_loop = nullptr;

/// Held by a loop while it works. `fork` waits until none does, so that a child never inherits one
/// of libcurl's or OpenSSL's locks in a locked state.
class ForkBarrier {
 public:
  ForkBarrier() { pthread_rwlock_rdlock(&lock); }
  ForkBarrier(const ForkBarrier&) = delete;
  ForkBarrier& operator=(const ForkBarrier&) = delete;
  ~ForkBarrier() { pthread_rwlock_unlock(&lock); }

  static void install() {
    pthread_atfork([] { pthread_rwlock_wrlock(&lock); }, [] { pthread_rwlock_unlock(&lock); },
                   [] {
                     lock = kUnlocked;
                     close_inherited_sockets();
                   });
  }

 private:
  static constexpr pthread_rwlock_t kUnlocked = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  static inline pthread_rwlock_t lock = kUnlocked;
};

}  // namespace

void initialize_libraries() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] {
    // The loops outlive `main`, so OpenSSL must not be torn down under them.
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
    curl_global_init(CURL_GLOBAL_DEFAULT);
    tzset();
    ForkBarrier::install();
  });
}

class LoopPool {
 public:
  /// Ties go to the caller's own loop, which saves a wake-up and has a free connection.
  EventLoop& take() {
    const std::lock_guard lock(mutex_);
    EventLoop* best = current_loop;
    for (const auto& loop : loops_) {
      if (best != nullptr && best->load_ < kLightLoad) break;
      if (best == nullptr || loop->load_ < best->load_) best = loop.get();
    }
    if (best == nullptr || (best->load_ >= kLightLoad && std::ssize(loops_) < max_loops_)) {
      try {
        auto loop = std::make_unique<EventLoop>(max_loops_);
        start_background_thread("headrace-http", [fresh = loop.get()] { fresh->run(); });
        best = loops_.emplace_back(std::move(loop)).get();
      } catch (const Error&) {
        if (best == nullptr) throw;
      }
    }
    ++best->load_;
    return *best;
  }

 private:
  const int max_loops_ = std::min(available_cores(), DescriptorBudget::current().event_loops);
  std::mutex mutex_;
  std::vector<std::unique_ptr<EventLoop>> loops_;
};

void EventLoop::submit(std::shared_ptr<Job> job) {
  static constinit PerProcess<LoopPool> pool;
  EventLoop& loop = pool->take();
  loop.post([&loop, job = std::move(job)] {
    loop.jobs_.emplace(job.get(), job);
    job->start(loop);
  });
}

EventLoop::EventLoop(int loops)
    : loops_(loops),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!epoll_ || !wake_) fail_errno("the transport", "start");
  watch(wake_.get(), CURL_POLL_IN);
  initialize_libraries();
  follow_budget();
}

EventLoop::~EventLoop() { close_multi(); }

void EventLoop::open_multi() {
  multi_ = curl_multi_init();
  if (multi_ == nullptr) fail_errno("the transport", "start");
  const curl_socket_callback on_socket = [](CURL*, curl_socket_t socket, int what, void* self,
                                            void*) {
    static_cast<EventLoop*>(self)->watch(socket, what);
    return 0;
  };
  const curl_multi_timer_callback on_timer = [](CURLM*, long milliseconds, void* self) {
    std::optional<double>& deadline = static_cast<EventLoop*>(self)->curl_deadline_;
    deadline.reset();
    if (milliseconds >= 0) deadline = monotonic_seconds() + milliseconds * 1e-3;
    return 0;
  };
  curl_multi_setopt(multi_, CURLMOPT_SOCKETFUNCTION, on_socket);
  curl_multi_setopt(multi_, CURLMOPT_SOCKETDATA, this);
  curl_multi_setopt(multi_, CURLMOPT_TIMERFUNCTION, on_timer);
  curl_multi_setopt(multi_, CURLMOPT_TIMERDATA, this);
  follow_budget();
}

// libcurl has no other way to close idle connections.
void EventLoop::close_multi() {
  for (void* handle : std::exchange(idle_handles_, {})) curl_easy_cleanup(handle);
  curl_multi_cleanup(std::exchange(multi_, nullptr));
  curl_deadline_.reset();
}

void EventLoop::follow_budget() {
  max_connections_ = std::max(DescriptorBudget::current().connections / loops_, 1);
  if (multi_ == nullptr) return;
  // At the limit, libcurl closes its oldest idle connection before it opens another.
  curl_multi_setopt(multi_, CURLMOPT_MAX_TOTAL_CONNECTIONS, long{max_connections_});
  curl_multi_setopt(multi_, CURLMOPT_MAXCONNECTS, long{max_connections_});
}

void EventLoop::post(std::function<void()> task) {
  bool first = false;
  {
    const std::lock_guard lock(mutex_);
    first = posted_.empty();
    posted_.push_back(std::move(task));
  }
  if (first && current_loop != this) eventfd_write(wake_.get(), 1);
}

void EventLoop::remove(Job& job) {
  --load_;
  busy_at_ = monotonic_seconds();
  jobs_.erase(&job);
}

EventLoop::RunningTransfer EventLoop::send(Request request, const Network& network,
                                           Transfer::Listener& listener) {
  if (multi_ == nullptr) open_multi();
  if (idle_handles_.empty()) {
    CURL* fresh = curl_easy_init();
    if (fresh == nullptr) throw std::bad_alloc();
    idle_handles_.push_back(fresh);
  }
  RunningTransfer transfer(
      new Transfer(*this, idle_handles_.back(), std::move(request), network, listener), {this});
  idle_handles_.pop_back();
  ++running_;
  transfer->start();
  return transfer;
}

void EventLoop::StopTransfer::operator()(Transfer* transfer) const {
  transfer->detach();
  loop->stopped_.emplace_back(transfer);
}

void EventLoop::run() {
  current_loop = this;
  std::array<epoll_event, kMaxEvents> events{};
  while (true) {
    const int count = epoll_wait(epoll_.get(), events.data(), kMaxEvents, wait_milliseconds());
    const ForkBarrier barrier;
    for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
      if (event.data.fd == wake_.get()) {
        eventfd_t ignored = 0;
        eventfd_read(wake_.get(), &ignored);
      } else {
        drive(event.data.fd, ((event.events & (EPOLLIN | EPOLLHUP)) != 0 ? CURL_CSELECT_IN : 0) |
                                 ((event.events & EPOLLOUT) != 0 ? CURL_CSELECT_OUT : 0) |
                                 ((event.events & EPOLLERR) != 0 ? CURL_CSELECT_ERR : 0));
      }
    }
    tick_or_idle();
    run_posted();
    while (curl_deadline_ && *curl_deadline_ <= monotonic_seconds()) {
      curl_deadline_.reset();
      drive(CURL_SOCKET_TIMEOUT, 0);
      run_posted();
    }
  }
}

void EventLoop::tick_or_idle() {
  const double now = monotonic_seconds();
  if (!jobs_.empty()) {
    busy_at_ = now;
    if (now < next_tick_) return;
    next_tick_ = now + kTickSeconds;
    follow_budget();
    for (const auto& [job, owner] : jobs_) job->tick();
  } else if (multi_ != nullptr && running_ == 0 && now >= busy_at_ + kIdleConnectionSeconds) {
    close_multi();
  }
}

int EventLoop::wait_milliseconds() const {
  if (jobs_.empty() && multi_ == nullptr) return -1;
  double until = jobs_.empty() ? busy_at_ + kIdleConnectionSeconds : next_tick_;
  until = std::min(until, curl_deadline_.value_or(until));
  return static_cast<int>(std::ceil(std::max(until - monotonic_seconds(), 0.0) * 1e3));
}

void EventLoop::drive(int socket, int events) {
  int count = 0;
  curl_multi_socket_action(multi_, socket, events, &count);
  while (const CURLMsg* message = curl_multi_info_read(multi_, &count)) {
    Transfer* transfer = nullptr;
    curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
    transfer->end(message->data.result);
  }
}

void EventLoop::reap_stopped() {
  for (const std::unique_ptr<Transfer>& transfer : stopped_) {
    curl_multi_remove_handle(multi_, transfer->easy());
    curl_easy_reset(transfer->easy());
    idle_handles_.push_back(transfer->easy());
    --running_;
  }
  stopped_.clear();
}

void EventLoop::run_posted() {
  while (true) {
    reap_stopped();
    if (running_ < max_connections_ && !waiting_for_room_.empty()) {
      const std::function<void()> admit = std::move(waiting_for_room_.front());
      waiting_for_room_.pop_front();
      admit();
      continue;
    }
    std::vector<std::function<void()>> tasks;
    {
      const std::lock_guard lock(mutex_);
      tasks.swap(posted_);
    }
    if (tasks.empty()) return;
    for (std::function<void()>& task : tasks) std::exchange(task, nullptr)();
  }
}

void EventLoop::watch(int socket, int what) {
  epoll_event event{.events = ((what & CURL_POLL_IN) != 0 ? EPOLLIN : 0U) |
                              ((what & CURL_POLL_OUT) != 0 ? EPOLLOUT : 0U),
                    .data = {.fd = socket}};
  // A paused transfer's socket would still report a hang-up, again and again.
  if (what == CURL_POLL_REMOVE || what == CURL_POLL_NONE) {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket, nullptr);
  } else if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket, &event) != 0) {
    epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, socket, &event);
  }
}

}  // namespace headrace::http
