#include "store/s3/configuration.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "store/credentials/vendors.h"

namespace headrace::s3 {
namespace {

using credentials::Credentials;
using credentials::Identity;

std::string config_text() {
  return read_settings_file(settings_path("AWS_CONFIG_FILE", ".aws/config"));
}

/// The settings of one section. One that is indented below `s3 =` is named "s3.NAME".
std::map<std::string, std::string> section_of(const std::string& text, const std::string& name) {
  std::map<std::string, std::string> values;
  bool inside = false;
  std::string parent;
  for (const std::string& raw : split(text, '\n')) {
    const std::string_view line = trim(raw);
    const size_t equals = line.find('=');
    if (line.starts_with('[')) {
      inside = trim(line.substr(1, line.find(']') - 1)) == name;
      parent.clear();
    } else if (inside && equals != std::string_view::npos && line[0] != '#' && line[0] != ';') {
      const std::string key = lowercase(trim(line.substr(0, equals)));
      const std::string_view value = trim(line.substr(equals + 1));
      if (line.data() == raw.data()) parent = value.empty() ? key + '.' : "";
      values[parent + key] = value;
    }
  }
  return values;
}

std::string profile_name(const StoreSettings& settings) {
  return or_environment(settings.profile, {"AWS_PROFILE", "AWS_DEFAULT_PROFILE"});
}

bool has_credential_settings(const StoreSettings& settings) {
  return !or_environment(profile_name(settings),
                         {"AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
                          "AWS_CONTAINER_CREDENTIALS_FULL_URI"})
              .empty() ||
         !config_text().empty() ||
         !read_settings_file(settings_path("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"))
              .empty();
}

std::unique_ptr<Identity> fixed_identity(Credentials keys, std::string_view names) {
  if (keys.key_id.empty() || keys.secret.empty()) {
    fail(ErrorKind::kUsage, "only one of {} is set; set both or neither", names);
  }
  return std::make_unique<Identity>(std::move(keys));
}

}  // namespace

StoreSettings with_aws_defaults(StoreSettings settings) {
  const std::string text = config_text();
  const std::string name = profile_name(settings).empty() ? "default" : profile_name(settings);
  auto profile = section_of(text, "profile " + name);
  if (name == "default") profile.merge(section_of(text, name));
  const auto fill = [](std::string& setting, const std::string& value) {
    if (setting.empty()) setting = value;
  };

  if (lowercase(or_environment("", {"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"})) != "true") {
    fill(settings.endpoint_url, or_environment("", {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}));
    fill(settings.endpoint_url,
         section_of(text, "services " + profile["services"])["s3.endpoint_url"]);
    fill(settings.endpoint_url, profile["endpoint_url"]);
  }
  if (!settings.endpoint_url.empty()) {
    settings.endpoint_url = normalize_endpoint(settings.endpoint_url, "https");
  }
  std::string& style = settings.addressing_style;
  fill(style, profile["s3.addressing_style"]);
  fill(style, "auto");
  style = lowercase(style);
  if (style != "auto" && style != "path" && style != "virtual") {
    fail(ErrorKind::kUsage, "addressing_style is '{}'; use auto, path or virtual",
         printable(style));
  }
  fill(settings.ca_bundle, or_environment("", {"AWS_CA_BUNDLE"}));
  fill(settings.ca_bundle, profile["ca_bundle"]);
  fill(settings.region, or_environment("", {"AWS_REGION", "AWS_DEFAULT_REGION"}));
  fill(settings.region, profile["region"]);
  fill(settings.region, "us-east-1");
  if (!is_region_name(settings.region)) {
    fail(ErrorKind::kUsage, "'{}' is not the name of a region, such as us-east-1",
         printable(settings.region));
  }
  return settings;
}

std::unique_ptr<Identity> choose_identity(const StoreSettings& settings) {
  if (settings.anonymous) {
    return std::make_unique<Identity>(
        Credentials{.origin = "no credentials, since the storage option anonymous is set"});
  }
  if (!settings.access_key_id.empty() || !settings.secret_access_key.empty()) {
    return fixed_identity({settings.access_key_id, settings.secret_access_key,
                           settings.session_token, "the keys in the storage options"},
                          "the storage options access_key_id and secret_access_key");
  }
  Credentials keys{or_environment("", {"AWS_ACCESS_KEY_ID"}),
                   or_environment("", {"AWS_SECRET_ACCESS_KEY"}),
                   or_environment("", {"AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"}),
                   "the keys in the environment"};
  if (settings.profile.empty() && !keys.key_id.empty()) {
    return fixed_identity(std::move(keys), "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  }
  return std::make_unique<Identity>(
      credentials::from_aws(settings.profile),
      settings.requester_pays.empty() && !has_credential_settings(settings));
}

std::string bucket_url(const StoreSettings& settings, const std::string& bucket,
                       std::string_view region) {
  const bool on_aws = settings.endpoint_url.empty();
  std::string url = on_aws ? fmt::format("https://s3.{}.amazonaws.com{}", region,
                                         region.starts_with("cn-") ? ".cn" : "")
                           : settings.endpoint_url;
  // A dot defeats the wildcard certificate, and the other characters cannot be in a host name.
  const bool in_host =
      settings.addressing_style == "virtual" ||
      (settings.addressing_style != "path" && on_aws &&
       bucket.find_first_of("._") == std::string::npos && bucket == lowercase(bucket));
  return in_host ? url.insert(url.find("://") + 3, bucket + '.') : url + '/' + bucket;
}

bool is_region_name(std::string_view name) {
  return !name.empty() && name.size() < 64 &&
         std::all_of(
             name.begin(), name.end(),
             [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_'; });
}

}  // namespace headrace::s3
