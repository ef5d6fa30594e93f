#include "store/s3/configuration.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "store/credentials/vendors.h"
#include "store/remote/write_settings.h"

namespace headrace::s3 {
namespace {

using credentials::Credentials;
using credentials::Identity;

std::string config_text() {
  return read_settings_file(settings_path("AWS_CONFIG_FILE", ".aws/config"));
}

std::string credentials_text() {
  return read_settings_file(settings_path("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"));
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
         !config_text().empty() || !credentials_text().empty();
}

std::unique_ptr<Identity> fixed_identity(Credentials keys, std::string_view names) {
  if (keys.key_id.empty() || keys.secret.empty()) {
    fail(ErrorKind::kUsage, "only one of {} is set; set both or neither", names);
  }
  return std::make_unique<Identity>(std::move(keys));
}

/// The domain of the region's partition.
std::string_view aws_domain(std::string_view region) {
  for (const auto& [prefix, domain] : {std::pair("cn-", "amazonaws.com.cn"),
                                       {"eusc-", "amazonaws.eu"},
                                       {"us-iso-", "c2s.ic.gov"},
                                       {"us-isob-", "sc2s.sgov.gov"},
                                       {"us-isof-", "csp.hci.ic.gov"},
                                       {"eu-isoe-", "cloud.adc-e.uk"}}) {
    if (region.starts_with(prefix)) return domain;
  }
  return "amazonaws.com";
}

void spell_write_settings(StoreSettings& settings) {
  remote::normalize_write_settings(settings);
  std::string& encryption = settings.server_side_encryption;
  if (lowercase(encryption) == "aes256") encryption = "AES256";
  if (lowercase(encryption).starts_with("aws:")) encryption = lowercase(encryption);
  if (!settings.kms_key_id.empty() && encryption.empty()) encryption = "aws:kms";
  if (!settings.kms_key_id.empty() && encryption == "AES256") {
    fail(ErrorKind::kUsage, "kms_key_id needs server_side_encryption to be aws:kms, not AES256");
  }
}

}  // namespace

S3Settings with_aws_defaults(const StoreSettings& given) {
  S3Settings settings{given};
  spell_write_settings(settings);
  const std::string text = config_text();
  const std::string name = profile_name(settings).empty() ? "default" : profile_name(settings);
  // Whatever the credentials file sets comes before the config file.
  auto profile = section_of(credentials_text(), name);
  profile.merge(section_of(text, "profile " + name));
  if (name == "default") profile.merge(section_of(text, name));
  const auto fill = [](std::string& setting, const std::string& value) {
    if (setting.empty()) setting = value;
  };
  const auto is_on = [&](const char* variable, const std::string& in_profile) {
    std::string value = or_environment("", {variable});
    fill(value, in_profile);
    return lowercase(value) == "true";
  };

  settings.use_fips = is_on("AWS_USE_FIPS_ENDPOINT", profile["use_fips_endpoint"]);
  fill(profile["s3.use_dualstack_endpoint"], profile["use_dualstack_endpoint"]);
  settings.use_dualstack =
      is_on("AWS_USE_DUALSTACK_ENDPOINT", profile["s3.use_dualstack_endpoint"]);
  if (!is_on("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", profile["ignore_configured_endpoint_urls"])) {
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

std::string bucket_url(const S3Settings& settings, const std::string& bucket,
                       std::string_view region) {
  const bool on_aws = settings.endpoint_url.empty();
  std::string url =
      on_aws ? fmt::format("https://s3{}{}.{}.{}", settings.use_fips ? "-fips" : "",
                           settings.use_dualstack ? ".dualstack" : "", region, aws_domain(region))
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
