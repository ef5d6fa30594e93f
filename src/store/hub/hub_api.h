#pragma once

#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>

#include "store/credentials/credentials.h"
#include "store/hub/hub_url.h"
#include "store/remote/exchange.h"
#include "store/settings.h"

namespace headrace::hub {

/// Where a file's bytes are.
struct ResolvedFile {
  std::string url;  ///< May be signed, and so a secret. Empty if there is no such file.
  std::optional<uint64_t> size;
  std::string version;
  std::string sha256;  ///< Empty for small files, which are kept in git.
};

/// The Hub's own server, whose requests count against a quota: it resolves each file once, and
/// everything at the commit that its first answer names. Thread-safe.
class HubApi final : public remote::Service {
 public:
  HubApi(Repository repository, const StoreSettings& settings,
         remote::ConnectionSettings connection);
  ~HubApi() override { delete commit_; }

  /// Null while the answer is on its way; throws if it did not come.
  std::shared_ptr<const ResolvedFile> resolve(const std::string& key);
  /// Has the file resolved anew, unless that has happened since `stale` was.
  void forget(const std::string& key, const ResolvedFile* stale);
  /// All matches in one page. Throws kUsage if the server, a mirror, cannot list.
  ListPage list(const ListRequest& request, const IoContext& io);
  /// Empty until the first answer, and for good if that names none.
  std::string commit() const;
  /// Pins `commit` if it is the first. Returns whether it agrees with what is pinned.
  bool pin(std::string_view commit);
  /// Whether HF_HUB_OFFLINE forbids requests.
  bool is_offline() const { return offline_; }
  const std::string& endpoint() const { return endpoint_; }
  credentials::Credentials current_token() const;
  bool is_own(const http::Request& request) const;
  /// Ends the look-ups that are on their way, when nobody is left to wait for them.
  void stop() { stop_.request_stop(); }

  // As Store's.
  std::string export_lookups() const;
  void import_lookups(std::string_view lookups);

  std::string url(std::string_view key) const override;
  bool authorize(http::Request& request, remote::Authorization& authorization) override;
  remote::Failure diagnose(const http::Request& request, const remote::Authorization& authorization,
                           const http::Reply& reply) override;
  /// A file's version is the commit, or without one its ETag.
  std::string version_of(const http::Reply& reply) const override;

 private:
  struct Lookup {
    std::shared_ptr<const ResolvedFile> file;
    std::exception_ptr error;
    double failed_at = 0;
  };

  struct Lookups {
    std::mutex mutex;
    std::map<std::string, Lookup> by_key;
    std::map<std::string, ListPage> listings;  ///< At the commit, by `name_of` their request.
    std::string renewed_token;
  };

  std::string revision() const;
  std::string token() const;
  /// Whether the token file now holds another token than `refused` had.
  bool renew_token(const http::Request& refused);
  ListPage fetch_listing(const ListRequest& request, const IoContext& io);
  [[noreturn]] void fail_as_refused(const std::string& key, const http::Request& request,
                                    const http::Reply& reply);
  std::string file_url(const std::string& key) const;
  void look_up(const std::string& key, std::string url, int hops);
  /// Unset if another request had to be started.
  std::optional<ResolvedFile> follow(const std::string& key, const std::string& url, int hops,
                                     const http::Reply& reply);
  /// The reply, which may be a refusal that names no cause, as a mirror's does.
  http::Reply call_api(const std::string& key, std::string url, const IoContext& io);

  const Repository repository_;
  const std::string endpoint_;
  const std::string token_file_;  ///< Empty if the token is fixed.
  const std::string token_;
  const bool offline_;
  /// Set once. Not behind a mutex, so that a forked child can keep the same commit.
  std::atomic<const std::string*> commit_ = nullptr;
  std::stop_source stop_;
  OwnedPerProcess<Lookups> lookups_;
};

}  // namespace headrace::hub
