#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <limits>
#include <memory>
#include <mutex>
#include <string>

#include "base/error.h"
#include "base/per_process.h"

namespace headrace::credentials {

/// AWS keys, a bearer token, or neither.
struct Credentials {
  std::string key_id;
  std::string secret;
  std::string token;
  /// For messages: "keys from the environment", or for none, why there are none.
  std::string origin;
  /// Seconds from when they were fetched.
  double lifetime = std::numeric_limits<double>::infinity();

  bool anonymous() const { return key_id.empty() && token.empty(); }
};

/// Credentials have run out, and a source that gave them before has failed. It may well recover.
class RenewalError : public Error {
 public:
  explicit RenewalError(const std::string& message)
      : Error(ErrorKind::kPermissionDenied, message) {}
};

/// Fetches fresh credentials, on a thread of its own. It may block, and throw.
using Source = std::function<Credentials()>;

/// Keeps what a Source gave and replaces it before it expires, with one fetch at a time for the
/// whole process. A renewal that fails, or finds none, leaves them in use while they last.
/// Thread-safe; it never blocks.
class Cache : public std::enable_shared_from_this<Cache> {
 public:
  explicit Cache(Source source) : source_(std::move(source)) {}

  /// Null while the first or overdue credentials are on their way. Throws if they did not come.
  std::shared_ptr<const Credentials> get();
  /// Forgets `refused`, unless it has been replaced already, or is a search that has only just
  /// found none. Returns whether there may be others.
  bool discard(const Credentials& refused);

 private:
  struct State {
    std::mutex mutex;
    std::shared_ptr<const Credentials> current;
    std::exception_ptr error;  ///< Of the last fetch.
    bool fetching = false;
    bool has_had_some = false;
    double fetched_at = 0;
    double fetch_at = 0;
    double usable_until = 0;
  };

  void fetch();

  const Source source_;
  OwnedPerProcess<State> state_;
};

/// Who one store's requests come from.
class Identity {
 public:
  explicit Identity(Credentials fixed);
  /// With `anonymous_first`, reads go unsigned until one is refused. So a public bucket never waits
  /// for a search that ends at an absent metadata server.
  Identity(std::shared_ptr<Cache> cache, bool anonymous_first);

  /// As Cache::get.
  std::shared_ptr<const Credentials> get(bool for_reading);
  /// The store refused `used`, as `expired` or otherwise. Returns whether to try again.
  bool on_refused(const Credentials& used, bool expired);

 private:
  const std::shared_ptr<const Credentials> first_;
  const std::shared_ptr<Cache> cache_;
  std::atomic<bool> uses_first_ = true;
};

}  // namespace headrace::credentials
