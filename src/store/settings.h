#pragma once

#include <string>

#include "store/http/transfer.h"
#include "store/store.h"

namespace headrace {

/// StorageOptions, checked and typed. Empty text means "as the environment says".
struct StoreSettings {
  std::string endpoint_url;
  std::string region;
  /// Where an S3 bucket's name goes: "path", "virtual" (in the host name) or "auto".
  std::string addressing_style;
  std::string access_key_id;
  std::string secret_access_key;
  std::string session_token;
  std::string profile;
  std::string token;
  std::string ca_bundle;
  /// Empty, "true", or the Google Cloud project that pays.
  std::string requester_pays;
  // What new objects are stored with.
  std::string server_side_encryption;
  std::string kms_key_id;
  std::string acl;
  std::string storage_class;
  bool anonymous = false;
  bool hedge = true;
  double timeout_seconds = 60;
};

/// Throws kUsage for an unknown name or a bad value.
StoreSettings parse_settings(const StorageOptions& options);

/// `given` unless it is empty, else the first of these environment variables that is set, else "".
std::string or_environment(const std::string& given, std::initializer_list<const char*> names);

/// The proxies and CA certificates that the settings and the environment name.
http::Network find_network(const StoreSettings& settings);

/// The file that a variable names, else `in_home` below the user's home folder.
std::string settings_path(const char* variable, std::string_view in_home);

/// The file's text, or nothing if it cannot be read, which is how vendors treat their settings.
std::string read_settings_file(const std::string& path);

/// "scheme://host[/path]" without a final slash. A bare host gets `default_scheme`.
std::string normalize_endpoint(std::string_view text, std::string_view default_scheme);

/// Every environment variable that can change how a store is reached, and the state of the vendors'
/// settings files, as one comparable text.
std::string environment_fingerprint();

}  // namespace headrace
