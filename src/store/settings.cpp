#include "store/settings.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/environment.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "store/http/message.h"

namespace headrace {
namespace {

constexpr std::array<std::pair<const char*, std::string StoreSettings::*>, 14> kTextOptions{{
    {"endpoint_url", &StoreSettings::endpoint_url},
    {"region", &StoreSettings::region},
    {"addressing_style", &StoreSettings::addressing_style},
    {"access_key_id", &StoreSettings::access_key_id},
    {"secret_access_key", &StoreSettings::secret_access_key},
    {"session_token", &StoreSettings::session_token},
    {"profile", &StoreSettings::profile},
    {"token", &StoreSettings::token},
    {"ca_bundle", &StoreSettings::ca_bundle},
    {"requester_pays", &StoreSettings::requester_pays},
    {"server_side_encryption", &StoreSettings::server_side_encryption},
    {"kms_key_id", &StoreSettings::kms_key_id},
    {"acl", &StoreSettings::acl},
    {"storage_class", &StoreSettings::storage_class},
}};

void set_option(StoreSettings& settings, const std::string& name, std::string_view value) {
  std::vector<std::string> known{"anonymous", "hedge", "timeout"};
  for (const auto& [candidate, field] : kTextOptions) {
    known.emplace_back(candidate);
    if (name != candidate) continue;
    settings.*field = value;
    return;
  }
  if (name == "anonymous") {
    settings.anonymous = parse_bool(value);
  } else if (name == "hedge") {
    settings.hedge = parse_bool(value);
  } else if (name == "timeout") {
    settings.timeout_seconds = parse_seconds(value);
    if (settings.timeout_seconds <= 0) fail(ErrorKind::kUsage, "must be more than 0, such as 30s");
  } else {
    fail(ErrorKind::kUsage, "unknown; {}", suggestion(name, known));
  }
}

}  // namespace

StoreSettings parse_settings(const StorageOptions& options) {
  StoreSettings settings;
  for (const auto& option : options) {
    with_context(fmt::format("storage option '{}'", printable(option.first)),
                 [&] { set_option(settings, lowercase(trim(option.first)), trim(option.second)); });
  }
  std::string& payer = settings.requester_pays;
  const std::string word = lowercase(payer);
  if (word == "false" || word == "no" || word == "off" || word == "0") payer.clear();
  if (word == "true" || word == "yes" || word == "on" || word == "1") payer = "true";
  return settings;
}

std::string or_environment(const std::string& given, std::initializer_list<const char*> names) {
  if (!given.empty()) return given;
  for (const char* name : names) {
    if (const auto value = environment_variable(name)) return std::string(trim(*value));
  }
  return {};
}

http::Network find_network(const StoreSettings& settings) {
  return {
      or_environment(settings.ca_bundle, {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}),
      or_environment("", {"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"}),
      or_environment("", {"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"}),
      or_environment("", {"no_proxy", "NO_PROXY"})};
}

std::string settings_path(const char* variable, std::string_view in_home) {
  const std::string path = environment_variable(variable).value_or(fmt::format("~/{}", in_home));
  return path.starts_with("~/") ? environment_variable("HOME").value_or("") + path.substr(1) : path;
}

std::string read_settings_file(const std::string& path) {
  return access(path.c_str(), R_OK) == 0 ? read_file(path, 16 * kMiB) : std::string();
}

std::string normalize_endpoint(std::string_view text, std::string_view default_scheme) {
  http::UrlParts parts = http::split_url(text);
  if (parts.scheme.empty()) parts.scheme = default_scheme;
  const std::string scheme = lowercase(parts.scheme);
  if (!http::parse_host(parts.host, 0)) {
    fail(ErrorKind::kUsage, "the endpoint is not of the form https://host[:port]");
  }
  if ((scheme != "http" && scheme != "https") || !parts.user.empty()) {
    fail(ErrorKind::kUsage, "the endpoint '{}' is not of the form https://host[:port]",
         printable(parts.origin()));
  }
  while (parts.path.ends_with('/')) parts.path.remove_suffix(1);
  return parts.origin().append(parts.path);
}

std::string environment_fingerprint() {
  constexpr std::array kPrefixes{"AWS_",         "GOOGLE_",         "CLOUDSDK_", "GCE_",
                                 "NO_GCE_",      "STORAGE_EMU",     "HF_",       "HUGGING_",
                                 "SSL_CERT_",    "HOME=",           "PATH=",     "CURL_CA_",
                                 "REQUESTS_CA_", "HEADRACE_PYTHON="};
  std::string fingerprint;
  const Environment environment = Environment::current();
  for (const std::string_view text : environment.entries()) {
    const std::string_view name = text.substr(0, text.find('='));
    if (name.ends_with("_proxy") || name.ends_with("_PROXY") ||
        std::any_of(kPrefixes.begin(), kPrefixes.end(),
                    [&](const char* prefix) { return text.starts_with(prefix); })) {
      fingerprint.append(text).push_back('\0');
    }
  }
  for (const std::string& path : {settings_path("AWS_CONFIG_FILE", ".aws/config"),
                                  settings_path("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"),
                                  settings_path("CLOUDSDK_CONFIG", ".config/gcloud") +
                                      "/application_default_credentials.json",
                                  or_environment("", {"GOOGLE_APPLICATION_CREDENTIALS"})}) {
    struct stat status{};
    stat(path.c_str(), &status);
    fingerprint += fmt::format("{} {} {}.{};", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                               status.st_mtim.tv_nsec);
  }
  return fingerprint;
}

}  // namespace headrace
