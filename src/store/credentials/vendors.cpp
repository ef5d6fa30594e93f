#include "store/credentials/vendors.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <ctime>
#include <nlohmann/json.hpp>

#include "base/environment.h"
#include "base/error.h"
#include "base/text.h"
#include "store/credentials/run_tool.h"
#include "store/remote/registry.h"
#include "store/settings.h"

namespace headrace::credentials {
namespace {

// Each script prints what a `credential_process` would, {} if it finds nothing, and exits with
// kNotInstalled without its library. Dropping "" from the path keeps the current folder's files
// out. Both libraries take one missed answer of a metadata server to mean that there is none, so a
// search that finds nothing is repeated for a few seconds.

constexpr const char* kBotocoreScript = R"(
import json, os, sys, time
sys.path = [folder for folder in sys.path if folder]
try:
    import botocore.session
except ImportError:
    sys.exit(127)
began = time.monotonic()
for pause in (0.3, 1, 2, None):
    found = botocore.session.Session(profile=sys.argv[1] or None).get_credentials()
    disabled = os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
    if found or disabled or not pause or time.monotonic() > began + 6:
        break
    time.sleep(pause)
    os.environ.setdefault("AWS_METADATA_SERVICE_TIMEOUT", "2")
keys = found and found.get_frozen_credentials()
expiry = getattr(found, "_expiry_time", None)
print(json.dumps({
    "AccessKeyId": keys.access_key, "SecretAccessKey": keys.secret_key, "SessionToken": keys.token,
    "Expiration": expiry and expiry.isoformat(), "Source": found.method,
} if keys else {}))
)";

constexpr const char* kGoogleAuthScript = R"(
import json, os, sys, time
sys.path = [folder for folder in sys.path if folder]
try:
    import google.auth, google.auth.transport.requests
except ImportError:
    sys.exit(127)
began = time.monotonic()
for pause in (0.3, 1, 2, None):
    try:
        found, _ = google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])
        break
    except google.auth.exceptions.DefaultCredentialsError:
        if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            raise
    disabled = os.environ.get("NO_GCE_CHECK", "").lower() == "true"
    if disabled or not pause or time.monotonic() > began + 6:
        print("{}")
        sys.exit()
    time.sleep(pause)
found.refresh(google.auth.transport.requests.Request())
print(json.dumps({
    "SessionToken": found.token, "Expiration": found.expiry and found.expiry.isoformat(),
    "Source": type(found).__module__,
}))
)";

/// gcloud does not say when its token expires, but never hands out one with less time left.
constexpr double kBareTokenSeconds = 200;

struct Tool {
  std::string name;
  std::vector<std::string> command;
  /// What it complains of when it has no credentials, as opposed to broken ones.
  std::vector<std::string> ways_to_say_none;
  bool prints_bare_token = false;
};

std::string& chosen_python() {
  static std::string path;
  return path;
}

std::string python() {
  if (const auto path = environment_variable("HEADRACE_PYTHON")) return *path;
  if (!chosen_python().empty()) return chosen_python();
  std::string beside(PATH_MAX, '\0');
  beside.resize(std::max<ssize_t>(readlink("/proc/self/exe", beside.data(), beside.size()), 0));
  beside = beside.substr(0, beside.rfind('/') + 1) + "python3";
  return access(beside.c_str(), X_OK) == 0 ? beside : "python3";
}

/// Seconds from now until an ISO 8601 time, which is UTC unless it ends in an offset.
double seconds_until(const std::string& text) {
  std::tm parts{};
  const char* rest = strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (rest == nullptr) throw std::invalid_argument("not a time");
  char* zone = nullptr;
  const double fraction = *rest == '.' ? std::strtod(rest, &zone) : 0;
  std::tm offset{};
  strptime(zone != nullptr ? zone : rest, "%z", &offset);
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  return static_cast<double>(timegm(&parts) - offset.tm_gmtoff) + fraction - now.count();
}

Credentials parse_output(const Tool& tool, std::string_view output) try {
  Credentials found{.origin = "credentials from " + tool.name};
  if (tool.prints_bare_token) {
    found.token = trim(output);
    found.lifetime = kBareTokenSeconds;
    return found;
  }
  const auto fields = nlohmann::json::parse(output);
  const auto text = [&](const char* name) {
    return fields.contains(name) && !fields[name].is_null() ? fields[name].get<std::string>() : "";
  };
  found.key_id = text("AccessKeyId");
  found.secret = text("SecretAccessKey");
  found.token = text("SessionToken");
  if (!text("Source").empty()) found.origin += fmt::format(" ({})", printable(text("Source")));
  if (!text("Expiration").empty()) found.lifetime = seconds_until(text("Expiration"));
  return found;
} catch (const std::exception&) {
  // The parser's own message would quote the secrets.
  fail(ErrorKind::kPermissionDenied, "{} printed something other than credentials", tool.name);
}

/// What a tool last complained of; for Python, the exception without its traceback.
std::string complaint(std::string_view errors) {
  constexpr size_t kMaxLength = 500;
  errors = trim(errors);
  if (errors.find("Traceback") != std::string_view::npos) {
    errors.remove_prefix(std::min(errors.find('\n', errors.rfind("\n  ") + 1), errors.size()));
  }
  return printable(join(split(trim(errors).substr(0, kMaxLength), '\n'), " "));
}

/// The first tool that is installed decides.
Credentials ask(const std::vector<Tool>& tools, std::string_view extra,
                const Environment& environment) {
  std::vector<std::string> absent;
  for (const Tool& tool : tools) {
    const ToolResult result = run_tool(tool.command, environment);
    const auto is_said = [&](const std::string& words) {
      return lowercase(result.errors).find(words) != std::string::npos;
    };
    // An old version of a command lacks the sub-command.
    if (result.status == kNotInstalled || is_said("invalid choice")) {
      absent.push_back(tool.name);
      continue;
    }
    if (result.status == 0) {
      if (Credentials found = parse_output(tool, result.output); !found.anonymous()) return found;
    } else if (std::none_of(tool.ways_to_say_none.begin(), tool.ways_to_say_none.end(), is_said)) {
      fail(ErrorKind::kPermissionDenied,
           "{} could not get credentials ({}); sign in again, or for a public bucket set the "
           "storage option anonymous",
           tool.name, complaint(result.errors));
    }
    return {.origin = fmt::format("no credentials, since {} found none", tool.name)};
  }
  return {
      .origin = fmt::format(
          "no credentials, since neither {} is installed to find them (pip install 'headrace[{}]')",
          join(absent, " nor "), extra)};
}

std::shared_ptr<Cache> shared_cache(const char* extra, const std::string& profile,
                                    std::vector<Tool> tools) {
  static constinit PerProcess<remote::Registry<Cache, 16>> caches;
  return caches->find_or_make(extra + profile + '\0' + environment_fingerprint(), [&] {
    return std::make_shared<Cache>(
        [extra, tools = std::move(tools), environment = Environment::current()] {
          return ask(tools, extra, environment);
        });
  });
}

}  // namespace

std::shared_ptr<Cache> from_aws(const std::string& profile) {
  Tool cli{"the aws command (2.9 or later)",
           {"aws", "configure", "export-credentials", "--format", "process"},
           {"no credentials found", "unable to locate credentials"}};
  if (!profile.empty()) cli.command.push_back("--profile=" + profile);
  return shared_cache("aws", profile,
                      {{"botocore", {python(), "-c", kBotocoreScript, profile}}, std::move(cli)});
}

std::shared_ptr<Cache> from_google() {
  return shared_cache("gcp", "",
                      {{"google-auth", {python(), "-c", kGoogleAuthScript}},
                       {"the gcloud command",
                        {"gcloud", "auth", "application-default", "print-access-token"},
                        {"default credentials were not found"},
                        true}});
}

void set_python(std::string path) { chosen_python() = std::move(path); }

}  // namespace headrace::credentials
