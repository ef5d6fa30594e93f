#include "store/http/resolver.h"

#include <netdb.h>

#include <array>
#include <memory>
#include <mutex>
#include <vector>

#include "base/log.h"
#include "base/parallel.h"
#include "base/per_process.h"
#include "store/remote/registry.h"
#include "store/store_threads.h"

namespace headrace::http {
namespace {

constexpr size_t kNamesKept = 4096;
/// A store's name stands for many servers, and for other ones at each look-up.
constexpr double kFreshSeconds = 2;
/// Older addresses are not used before a look-up has been tried.
constexpr double kStaleSeconds = 60;
constexpr double kSecondsToKeepNoAnswer = 0.5;

Addresses ask_name_server(const std::string& host) {
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int code = getaddrinfo(host.c_str(), nullptr, &wanted, &first); code != 0) {
    const bool no_such_name = code == EAI_NONAME || code == EAI_NODATA;
    return {"", no_such_name ? "no such host" : "no answer from the name server", no_such_name};
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  Addresses found;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(each->ai_addr, each->ai_addrlen, text.data(), text.size(), nullptr, 0,
                NI_NUMERICHOST);
    const std::string address = text.data();
    // libcurl takes no address with a zone.
    if (address.find('%') != std::string::npos) continue;
    if (!found.list.empty()) found.list += ',';
    found.list += each->ai_family == AF_INET6 ? '[' + address + ']' : address;
  }
  if (found.list.empty()) found.error = "no usable address";
  return found;
}

class HostName : public std::enable_shared_from_this<HostName> {
 public:
  explicit HostName(std::string host) : host_(std::move(host)) {}

  std::optional<Addresses> get(const std::function<Wake()>& make_wake) {
    const std::lock_guard lock(mutex_);
    const double age = monotonic_seconds() - answered_at_;
    const bool has_addresses = known_ && !known_->list.empty();
    if (known_ && age < (has_addresses ? kFreshSeconds : kSecondsToKeepNoAnswer)) return known_;
    if (!asking_) {
      run_on_name_thread([self = shared_from_this()] { self->ask(); });
      asking_ = true;
    }
    if (has_addresses && age < kStaleSeconds) return known_;
    waiting_.push_back(make_wake());
    return std::nullopt;
  }

 private:
  void ask() {
    Addresses found = ask_name_server(host_);
    log_at(LogLevel::kDebug, "looked up {}: {}{}", host_, found.list, found.error);
    const std::lock_guard lock(mutex_);
    if (!found.list.empty() || !known_ || known_->list.empty()) known_ = std::move(found);
    answered_at_ = monotonic_seconds();
    asking_ = false;
    for (const Wake& wake : std::exchange(waiting_, {})) wake();
  }

  const std::string host_;
  std::mutex mutex_;
  std::optional<Addresses> known_;
  double answered_at_ = 0;
  bool asking_ = false;
  std::vector<Wake> waiting_;
};

}  // namespace

std::optional<Addresses> find_addresses(const std::string& host,
                                        const std::function<Wake()>& make_wake) {
  static constinit PerProcess<remote::Registry<HostName, kNamesKept>> names;
  return names->find_or_make(host, [&] { return std::make_shared<HostName>(host); })
      ->get(make_wake);
}

}  // namespace headrace::http
