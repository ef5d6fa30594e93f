#include "serve/server.h"

#include <netinet/tcp.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>
#include <deque>
#include <future>
#include <thread>

#include "base/error.h"
#include "base/parallel.h"
#include "serve/net/connection.h"

namespace headrace::serve {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using Code = boost::system::error_code;
// Naming the executor spares every wait a type-erased call.
using Executor = asio::io_context::executor_type;
using TcpSocket = asio::basic_stream_socket<tcp, Executor>;
using Acceptor = asio::basic_socket_acceptor<tcp, Executor>;
using Clock = std::chrono::steady_clock;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

constexpr int kMaxThreads = 32;

/// A connection on its thread. Whatever it waits for owns it.
struct Client {
  Client(TcpSocket accepted, Service& service, LiveMeter& meter, SSL_CTX* tls)
      : socket(std::move(accepted)),
        timer(socket.get_executor()),
        connection(service, meter, socket.native_handle(), tls) {}

  TcpSocket socket;
  Timer timer;
  Connection connection;
};

void drive(std::unique_ptr<Client> owned) {
  Client& client = *owned;
  const Wait wait = client.connection.advance();
  auto resume = [owned = std::move(owned)](const Code& failure = {}) mutable {
    if (!failure) drive(std::move(owned));
  };
  if (wait.kind == Wait::kTime) {
    client.timer.expires_after(
        std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(wait.seconds)));
    client.timer.async_wait(std::move(resume));
  } else if (wait.kind == Wait::kTurn) {
    asio::post(client.socket.get_executor(), std::move(resume));
  } else if (wait.kind != Wait::kClosed) {
    client.socket.async_wait(
        wait.kind == Wait::kInput ? TcpSocket::wait_read : TcpSocket::wait_write,
        std::move(resume));
  }
}

void run_loop(asio::io_context& loop) {
  // sendfile cannot be told not to raise SIGPIPE. The others are for the host program.
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGPIPE, SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const auto keep_running = asio::make_work_guard(loop);
  loop.run();
}

struct Listener {
  Listener(asio::io_context& loop, int requested_port)
      : acceptor(loop.get_executor()), retry(loop.get_executor()) {
    try {
      acceptor = Acceptor(loop.get_executor(),
                          tcp::endpoint(asio::ip::address_v4::loopback(), requested_port));
    } catch (const boost::system::system_error& error) {
      fail(ErrorKind::kUnavailable, "cannot listen on 127.0.0.1:{}: {}; choose another port",
           requested_port, error.code().message());
    }
    port = acceptor.local_endpoint().port();
    acceptor.non_blocking(true);
    // Connections inherit both. Loopback has no congestion, and BBR's pacing timers cost much CPU.
    acceptor.set_option(tcp::no_delay(true));
    constexpr std::string_view kUnpaced = "reno";
    setsockopt(acceptor.native_handle(), IPPROTO_TCP, TCP_CONGESTION, kUnpaced.data(),
               kUnpaced.size());
  }

  Acceptor acceptor;
  Timer retry;
  int port = 0;
};

}  // namespace

class Server::Impl {
 public:
  explicit Impl(const ServerOptions& options) : service_(options), meters_(options.listeners) {
    if (!options.tls_certificate.empty()) {
      tls_ = load_tls_identity(options.tls_certificate, options.tls_key);
    }
    for (int i = 0; i < std::min(available_cores(), kMaxThreads); ++i) loops_.emplace_back(1);
    for (int i = 0; i < options.listeners; ++i) {
      listeners_.emplace_back(loops_.front(), i == 0 ? options.port : 0);
      accept(listeners_.back(), meters_[i]);
    }
    for (asio::io_context& loop : loops_) threads_.emplace_back(run_loop, std::ref(loop));
  }

  ~Impl() {
    for (asio::io_context& loop : loops_) loop.stop();
  }

  std::vector<int> ports() const {
    std::vector<int> ports;
    ports.reserve(listeners_.size());
    for (const Listener& listener : listeners_) ports.push_back(listener.port);
    return ports;
  }

  /// Bytes are counted just after they are sent, so each thread first ends the turn that it is in.
  std::vector<LiveMeter>& settled_meters() {
    for (asio::io_context& loop : loops_) {
      std::promise<void> reached;
      const std::future<void> done = reached.get_future();
      asio::post(loop, [reached = std::move(reached)]() mutable { reached.set_value(); });
      done.wait();
    }
    return meters_;
  }

 private:
  void accept(Listener& listener, LiveMeter& meter) {
    listener.acceptor.async_wait(Acceptor::wait_read, [this, &listener, &meter](const Code&) {
      const int descriptor = accept4(listener.acceptor.native_handle(), nullptr, nullptr,
                                     SOCK_NONBLOCK | SOCK_CLOEXEC);
      if (descriptor >= 0) {
        start_client(descriptor, meter);
        return accept(listener, meter);
      }
      // Out of descriptors, most likely; the client waits in the backlog.
      listener.retry.expires_after(std::chrono::milliseconds(10));
      listener.retry.async_wait(
          [this, &listener, &meter](const Code&) { accept(listener, meter); });
    });
  }

  void start_client(int descriptor, LiveMeter& meter) {
    const Executor loop = loops_[clients_started_++ % loops_.size()].get_executor();
    auto client = std::make_unique<Client>(TcpSocket(loop, tcp::v4(), descriptor), service_, meter,
                                           tls_.get());
    asio::post(loop, [client = std::move(client)]() mutable { drive(std::move(client)); });
  }

  // Each member may be in use until those after it are gone.
  Service service_;
  std::shared_ptr<SSL_CTX> tls_;
  std::vector<LiveMeter> meters_;
  std::deque<asio::io_context> loops_;
  std::deque<Listener> listeners_;
  size_t clients_started_ = 0;
  std::vector<std::jthread> threads_;
};

Server::Server(const ServerOptions& options) {
  check_options(options);
  impl_ = std::make_unique<Impl>(options);
}

Server::~Server() = default;

std::vector<int> Server::ports() const { return impl_->ports(); }

std::vector<Meter> Server::meters() const {
  std::vector<Meter> meters;
  for (const LiveMeter& meter : impl_->settled_meters()) meters.push_back(meter.read());
  return meters;
}

RequestLog& Server::request_log(int listener) const {
  return impl_->settled_meters().at(listener).log;
}

void check_options(const ServerOptions& options) {
  find_profile(options.profile);
  const FaultSpec parsed(options.faults);
  if (options.tls_certificate.empty() != options.tls_key.empty()) {
    fail(ErrorKind::kUsage, "TLS needs both a certificate and its key");
  }
}

}  // namespace headrace::serve
