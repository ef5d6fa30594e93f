#include "store/hub/hub_api.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/parallel.h"
#include "base/text.h"
#include "store/http/secrets.h"

namespace headrace::hub {
namespace {

constexpr size_t kSha256Digits = 64;
constexpr int kMaxHops = 8;
constexpr double kSecondsToKeepFailure = 1;

bool is_switched_on(const char* variable) {
  const std::string value = lowercase(or_environment("", {variable}));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

bool sends_implicit_token(const StoreSettings& settings) {
  return !settings.anonymous && !is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN");
}

std::string fixed_token(const StoreSettings& settings) {
  if (settings.anonymous) return {};
  if (!sends_implicit_token(settings)) return settings.token;
  return or_environment(settings.token, {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
}

std::string read_token(const std::string& path) {
  return std::string(trim(read_settings_file(path)));
}

std::string find_token_file(const StoreSettings& settings) {
  if (!sends_implicit_token(settings) || !fixed_token(settings).empty()) return {};
  std::string path = settings_path("XDG_CACHE_HOME", ".cache") + "/huggingface/token";
  if (environment_variable("HF_HOME")) path = settings_path("HF_HOME", "") + "/token";
  if (environment_variable("HF_TOKEN_PATH")) path = settings_path("HF_TOKEN_PATH", "");
  return path;
}

std::string find_endpoint(const StoreSettings& settings) {
  const std::string named = or_environment(settings.endpoint_url, {"HF_ENDPOINT"});
  return normalize_endpoint(named.empty() ? "huggingface.co" : named, "https");
}

/// The wait that `RateLimit: "resolvers";r=0;t=SECONDS` asks for.
std::optional<uint64_t> seconds_until_quota(std::string_view header) {
  for (const std::string& field : split(header, ';')) {
    if (trim(field).starts_with("t=")) return http::parse_unsigned(trim(field).substr(2));
  }
  return std::nullopt;
}

std::string name_of(const ListRequest& request) {
  return fmt::format("{} {} {}{}", request.recursive, request.prefix.size(), request.prefix,
                     request.start_after);
}

/// False if `body` is no page of a tree.
bool add_tree_page(const std::string& body, const ListRequest& request, const std::string& version,
                   ListPage& page) try {
  const auto entries = nlohmann::json::parse(body);
  if (!entries.is_array()) return false;
  for (const nlohmann::json& entry : entries) {
    const bool is_file = entry.at("type") == "file";
    const std::string key = entry.at("path").get<std::string>() + (is_file ? "" : "/");
    if (!key.starts_with(request.prefix) || key <= request.start_after) continue;
    const size_t slash = key.find('/', request.prefix.size());
    if (!request.recursive && slash != std::string::npos) {
      page.folders.push_back(key.substr(0, slash + 1));
    } else if (is_file) {
      page.objects.push_back({key, entry.at("size").get<uint64_t>(), version});
    }
  }
  return true;
} catch (const nlohmann::json::exception&) {
  return false;
}

}  // namespace

HubApi::HubApi(Repository repository, const StoreSettings& settings,
               remote::ConnectionSettings connection)
    : Service(std::move(connection)),
      repository_(std::move(repository)),
      endpoint_(find_endpoint(settings)),
      token_file_(find_token_file(settings)),
      token_(token_file_.empty() ? fixed_token(settings) : read_token(token_file_)),
      offline_(is_switched_on("HF_HUB_OFFLINE")) {}

std::string HubApi::url(std::string_view key) const {
  return fmt::format("{}/{}", repository_.url(), key);
}

std::string HubApi::commit() const {
  const std::string* pinned = commit_;
  return pinned != nullptr ? *pinned : "";
}

bool HubApi::pin(std::string_view commit) {
  auto fresh = std::make_unique<const std::string>(commit);
  const std::string* pinned = nullptr;
  if (commit_.compare_exchange_strong(pinned, fresh.get())) pinned = fresh.release();
  return commit.empty() || pinned->empty() || *pinned == commit;
}

std::string HubApi::revision() const {
  return http::percent_encode(commit().empty() ? repository_.revision : commit());
}

std::string HubApi::file_url(const std::string& key) const {
  return fmt::format("{}/{}/resolve/{}/{}", endpoint_, repository_.path(), revision(),
                     http::percent_encode(key, "/"));
}

bool HubApi::is_own(const http::Request& request) const {
  return http::split_url(request.url).origin() == http::split_url(endpoint_).origin();
}

std::string HubApi::token() const {
  const std::lock_guard lock(lookups_->mutex);
  return lookups_->renewed_token.empty() ? token_ : lookups_->renewed_token;
}

credentials::Credentials HubApi::current_token() const {
  if (token().empty()) return {.origin = "no token"};
  return {.token = token(),
          .origin = token_file_.empty() ? "the token in the storage options or HF_TOKEN"
                                        : "the token in " + token_file_};
}

bool HubApi::renew_token(const http::Request& refused) {
  const std::string fresh = read_token(token_file_);
  const http::Headers::value_type header("authorization", "Bearer " + fresh);
  if (fresh.empty() || std::ranges::count(refused.headers, header) > 0) return false;
  const std::lock_guard lock(lookups_->mutex);
  lookups_->renewed_token = fresh;
  return true;
}

bool HubApi::authorize(http::Request& request, remote::Authorization& /*authorization*/) {
  if (offline_) {
    fail(ErrorKind::kUsage,
         "not in the Hub's cache, and HF_HUB_OFFLINE forbids requests; unset it, or fetch the "
         "files with `hf download` first");
  }
  request.headers.emplace_back("accept-encoding", "identity");
  if (const std::string bearer = token(); !bearer.empty() && is_own(request)) {
    request.headers.emplace_back("authorization", "Bearer " + bearer);
  }
  return true;
}

remote::Failure HubApi::diagnose(const http::Request& request,
                                 const remote::Authorization& /*authorization*/,
                                 const http::Reply& reply) {
  remote::Failure failure =
      remote::failure_from_status(request, reply, reply.header("x-error-message"));
  const std::string_view code = reply.header("x-error-code");
  if (failure.kind == ErrorKind::kPermissionDenied && is_own(request) && renew_token(request)) {
    failure.next = remote::Failure::Next::kRetryBriefly;
  }
  if (reply.status == 429) {
    const auto seconds = seconds_until_quota(reply.header("ratelimit"));
    if (seconds) failure.min_wait_seconds = static_cast<double>(*seconds) + 1;
    failure.waits_for_quota = failure.min_wait_seconds > 0;
    if (token().empty()) failure.message += " (the limit is higher with HF_TOKEN set)";
  } else if (code == "GatedRepo") {
    failure.message += fmt::format(
        "; the repository is gated, so ask for access at {}/{} and {}", endpoint_,
        repository_.path(), token().empty() ? "set HF_TOKEN" : "check that HF_TOKEN is yours");
  } else if (code == "RevisionNotFound") {
    failure.message += "; check the revision after the '@'";
  } else if (code == "RepoNotFound" || failure.kind == ErrorKind::kPermissionDenied) {
    failure.message += token().empty() ? "; check the repository's name, or set HF_TOKEN"
                                       : "; check the repository's name and the token";
  }
  return failure;
}

std::string HubApi::version_of(const http::Reply& reply) const {
  return commit().empty() ? remote::bare_etag(reply.header("etag")) : commit();
}

std::shared_ptr<const ResolvedFile> HubApi::resolve(const std::string& key) {
  {
    const std::lock_guard lock(lookups_->mutex);
    const auto [entry, is_new] = lookups_->by_key.try_emplace(key);
    Lookup& lookup = entry->second;
    if (!is_new && !lookup.error) return lookup.file;
    if (lookup.error && monotonic_seconds() < lookup.failed_at + kSecondsToKeepFailure) {
      std::rethrow_exception(lookup.error);
    }
    lookup = {};
  }
  look_up(key, file_url(key), 0);
  return nullptr;
}

void HubApi::forget(const std::string& key, const ResolvedFile* stale) {
  const std::lock_guard lock(lookups_->mutex);
  const auto entry = lookups_->by_key.find(key);
  if (entry != lookups_->by_key.end() && entry->second.file.get() == stale) {
    lookups_->by_key.erase(entry);
  }
}

// Without a Range, since a URL that is resolved with one serves no other. The request belongs to
// no one job, so none can cancel it.
void HubApi::look_up(const std::string& key, std::string url, int hops) {
  remote::Exchange head{key, {"HEAD", url}, {301, 302, 303, 307, 308, 404, 405, 501}};
  start_exchange(*this, std::move(head), {stop_.get_token()},
                 [this, key, url = std::move(url), hops](const std::exception_ptr& error,
                                                         const remote::Outcome& outcome) {
                   Lookup result;
                   try {
                     if (error) std::rethrow_exception(error);
                     const auto file = follow(key, url, hops, outcome.reply);
                     if (!file) return;
                     result.file = std::make_shared<ResolvedFile>(*file);
                   } catch (...) {
                     result = {nullptr, std::current_exception(), monotonic_seconds()};
                   }
                   const std::lock_guard lock(lookups_->mutex);
                   lookups_->by_key[key] = std::move(result);
                 });
}

std::optional<ResolvedFile> HubApi::follow(const std::string& key, const std::string& url, int hops,
                                           const http::Reply& reply) {
  if (reply.status == 404) {
    if (reply.header("x-error-code").starts_with("Re")) {  // RepoNotFound or RevisionNotFound.
      fail_as_refused(key, {.url = url}, reply);
    }
    return ResolvedFile{};
  }
  http::Request next{.url = url};
  const bool redirected = reply.status / 100 == 3;
  if (redirected) next.url = http::resolve_reference(url, std::string(reply.header("location")));
  const bool arrived = !redirected || !is_own(next);
  const std::string_view named = reply.header("x-repo-commit");
  if ((arrived || !named.empty()) && !pin(named)) {
    next.url = file_url(key);  // The branch has moved since another file was resolved.
  } else if (arrived) {
    auto size = http::parse_unsigned(reply.header("x-linked-size"));
    if (!size && reply.status == 200) size = http::parse_unsigned(reply.header("content-length"));
    const std::string etag = lowercase(remote::bare_etag(reply.header("x-linked-etag")));
    return ResolvedFile{std::move(next.url), size,
                        reply.status == 200 ? version_of(reply) : commit(),
                        etag.size() == kSha256Digits ? etag : ""};
  }
  if (hops == kMaxHops) {
    fail(ErrorKind::kUnavailable, "{}: {} keeps redirecting, or changing the commit; try again",
         this->url(key), endpoint_);
  }
  look_up(key, std::move(next.url), hops + 1);
  return std::nullopt;
}

http::Reply HubApi::call_api(const std::string& key, std::string url, const IoContext& io) {
  const http::Request request{.url = std::move(url), .follow_redirects = true};
  http::Reply reply = perform(*this, {key, request, {400, 403, 404, 405, 501}}, io).reply;
  const std::string_view code = reply.header("x-error-code");
  if (!code.empty() && code != "EntryNotFound") fail_as_refused(key, request, reply);
  return reply;
}

void HubApi::fail_as_refused(const std::string& key, const http::Request& request,
                             const http::Reply& reply) {
  http::Request sent = request;
  remote::Authorization authorization;
  authorize(sent, authorization);
  const remote::Failure failure = diagnose(sent, authorization, reply);
  const std::string id = request_id(reply);
  fail(failure.kind, "{}: {}{}", printable(url(key)), http::without_secrets(failure.message, sent),
       id.empty() ? "" : " [request id " + id + ']');
}

ListPage HubApi::list(const ListRequest& request, const IoContext& io) {
  const std::string name = name_of(request);
  {
    const std::lock_guard lock(lookups_->mutex);
    const auto known = lookups_->listings.find(name);
    if (known != lookups_->listings.end()) return known->second;
  }
  ListPage page = fetch_listing(request, io);
  const std::lock_guard lock(lookups_->mutex);
  if (!commit().empty()) lookups_->listings[name] = page;
  return page;
}

std::string HubApi::export_lookups() const {
  using nlohmann::json;
  json all{{"store", endpoint_ + ' ' + url("")},
           {"commit", commit()},
           {"files", json::object()},
           {"listings", json::object()}};
  const std::lock_guard lock(lookups_->mutex);
  if (commit_ == nullptr) return {};
  for (const auto& [key, lookup] : lookups_->by_key) {
    if (!lookup.file) continue;
    json& file = all["files"][key] = {{"url", lookup.file->url},
                                      {"version", lookup.file->version},
                                      {"sha256", lookup.file->sha256}};
    if (const auto size = lookup.file->size) file["size"] = *size;
  }
  for (const auto& [name, page] : lookups_->listings) {
    json& listing = all["listings"][name] = {{"folders", page.folders}, {"sizes", json::object()}};
    for (const ObjectInfo& object : page.objects) listing["sizes"][object.key] = object.size;
  }
  return all.dump(-1, ' ', true, json::error_handler_t::replace);
}

void HubApi::import_lookups(std::string_view lookups) try {
  if (lookups.empty()) return;
  const auto all = nlohmann::json::parse(lookups);
  // Hosts may reach the Hub through different mirrors.
  if (all.at("store") != endpoint_ + ' ' + url("")) return;
  if (!pin(all.at("commit").get<std::string>())) {
    fail(ErrorKind::kChanged, "{}: processes have opened different commits; name one after an '@'",
         url(""));
  }
  const std::lock_guard lock(lookups_->mutex);
  for (const auto& entry : all.at("files").items()) {
    const nlohmann::json& known = entry.value();
    ResolvedFile file{known.at("url").get<std::string>(), std::nullopt,
                      known.at("version").get<std::string>(),
                      known.at("sha256").get<std::string>()};
    if (known.contains("size")) file.size = known.at("size").get<uint64_t>();
    lookups_->by_key.try_emplace(entry.key(),
                                 Lookup{std::make_shared<ResolvedFile>(std::move(file))});
  }
  for (const auto& entry : all.at("listings").items()) {
    ListPage page{.folders = entry.value().at("folders").get<std::vector<std::string>>()};
    for (const auto& object : entry.value().at("sizes").items()) {
      page.objects.push_back({object.key(), object.value().get<uint64_t>(), commit()});
    }
    lookups_->listings[entry.key()] = std::move(page);
  }
} catch (const nlohmann::json::exception&) {
  // The parser's own message would quote signed URLs.
  fail(ErrorKind::kInvalidData,
       "{}: another process sent look-ups that cannot be read; install one version of Headrace on "
       "all hosts",
       url(""));
}

ListPage HubApi::fetch_listing(const ListRequest& request, const IoContext& io) {
  const std::string api =
      fmt::format("{}/api/{}/{}", endpoint_, repository_.kind, repository_.name);
  if (commit_ == nullptr) {
    const auto about = nlohmann::json::parse(
        call_api(request.prefix, api + "/revision/" + revision(), io).body, nullptr, false);
    if (about.contains("sha") && about["sha"].is_string()) pin(about["sha"].get<std::string>());
  }
  const size_t slash = request.prefix.rfind('/');
  std::string next = fmt::format(
      "{}/tree/{}{}?recursive={}", api, revision(),
      slash == std::string::npos ? "" : '/' + http::percent_encode(request.prefix.substr(0, slash)),
      request.recursive);
  ListPage page;
  while (!next.empty()) {
    const http::Reply reply = call_api(request.prefix, next, io);
    if (reply.header("x-error-code") == "EntryNotFound") break;
    const std::string link = http::parse_next_link(reply.header("link"));
    if (reply.status != 200 || link == next ||
        !add_tree_page(reply.body, request, commit(), page)) {
      fail(ErrorKind::kUsage, "{}: {} does not list this repository (status {}); name a file",
           url(request.prefix), endpoint_, reply.status);
    }
    next = link.empty() ? link : http::resolve_reference(next, link);
  }
  std::ranges::sort(page.objects, {}, &ObjectInfo::key);
  std::ranges::sort(page.folders);
  page.folders.erase(std::unique(page.folders.begin(), page.folders.end()), page.folders.end());
  return page;
}

}  // namespace headrace::hub
