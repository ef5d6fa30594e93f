#include "store/http/secrets.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/text.h"

namespace headrace::http {
namespace {

/// A server may cut or escape what it echoes, so a run of this many characters is hidden too.
constexpr size_t kTellingLength = 10;
/// Hiding a shorter "secret" would only garble the message.
constexpr size_t kShortestSecret = 6;

bool names_secret(std::string_view name) {
  constexpr std::array kWords{"authorization", "token", "sig", "customer-key", "upload_id"};
  return std::ranges::any_of(kWords, [lower = lowercase(name)](const char* word) {
    return lower.find(word) != std::string::npos;
  });
}

std::vector<std::string> secrets_of(const Request& request) {
  std::vector<std::string> secrets;
  for (const auto& [name, value] : request.headers) {
    if (!names_secret(name)) continue;
    // What comes before a signature or a token says which kind it is.
    const size_t signature = value.rfind("Signature=");
    secrets.push_back(
        value.substr(signature != std::string::npos ? signature + 10 : value.find(' ') + 1));
  }
  const UrlParts url = split_url(request.url);
  secrets.push_back(percent_decode(url.user.substr(url.user.find(':') + 1)));
  for (const std::string& parameter : split(url.query, '&')) {
    const size_t equals = parameter.find('=');
    if (!names_secret(parameter.substr(0, equals))) continue;
    secrets.push_back(parameter.substr(equals + 1));
    secrets.push_back(percent_decode(secrets.back()));
  }
  return secrets;
}

}  // namespace

std::string without_secrets(const std::string& text, const Request& request) {
  std::vector<bool> hidden(text.size());
  for (const std::string& secret : secrets_of(request)) {
    if (secret.size() < kShortestSecret) continue;
    const size_t run = std::min(secret.size(), kTellingLength);
    for (size_t at = 0; at + run <= text.size(); ++at) {
      if (secret.find(&text[at], 0, run) == std::string::npos) continue;
      std::fill_n(hidden.begin() + static_cast<ptrdiff_t>(at), run, true);
    }
  }
  std::string shown;
  for (size_t at = 0; at < text.size(); ++at) {
    if (!hidden[at]) {
      shown += text[at];
    } else if (at == 0 || !hidden[at - 1]) {
      shown += "***";
    }
  }
  return shown;
}

}  // namespace headrace::http
