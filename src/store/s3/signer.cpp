#include "store/s3/signer.h"

#include <fmt/core.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <array>

#include "base/digest.h"

namespace headrace::s3 {
namespace {

using Digest = std::array<std::byte, 32>;

constexpr std::string_view kHashOfNothing =
    "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

Digest hmac(Bytes key, std::string_view text) {
  Digest digest{};
  HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
       reinterpret_cast<const unsigned char*>(text.data()), text.size(),
       reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return digest;
}

/// Deriving the key takes four of a signature's five HMACs, and it lasts a day.
const Digest& signing_key(const std::string& secret, std::string_view day,
                          std::string_view region) {
  thread_local std::string derived_from;
  thread_local Digest key;
  std::string inputs = fmt::format("{}/{}/{}", day, region, secret);
  if (inputs != derived_from) {
    key = hmac(hmac(hmac(hmac(bytes_of("AWS4" + secret), day), region), "s3"), "aws4_request");
    derived_from = std::move(inputs);
  }
  return key;
}

std::string timestamp(std::time_t time) {
  std::tm utc{};
  gmtime_r(&time, &utc);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y%m%dT%H%M%SZ", &utc)};
}

}  // namespace

void sign(http::Request& request, const credentials::Credentials& keys, std::string_view region,
          std::time_t now) {
  const http::UrlParts url = http::split_url(request.url);
  const std::string time = timestamp(now);
  const std::string_view day = std::string_view(time).substr(0, 8);
  const std::string_view payload = request.body.empty() ? kHashOfNothing : "UNSIGNED-PAYLOAD";

  http::Headers& headers = request.headers;
  headers.emplace_back("host", url.host);
  headers.emplace_back("x-amz-content-sha256", payload);
  headers.emplace_back("x-amz-date", time);
  if (!keys.token.empty()) headers.emplace_back("x-amz-security-token", keys.token);
  std::sort(headers.begin(), headers.end());

  std::string lines;
  std::string names;
  for (const auto& [name, value] : headers) {
    // Caches and proxies rewrite others, such as Range.
    if (name != "host" && !name.starts_with("x-amz-")) continue;
    lines.append(name).append(":").append(value).append("\n");
    names.append(names.empty() ? "" : ";").append(name);
  }
  const std::string canonical =
      fmt::format("{}\n{}\n{}\n{}\n{}\n{}", request.method, url.path.empty() ? "/" : url.path,
                  url.query, lines, names, payload);
  const std::string scope = fmt::format("{}/{}/s3/aws4_request", day, region);
  const Digest signature = hmac(
      signing_key(keys.secret, day, region),
      fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope, sha256_hex(bytes_of(canonical))));
  headers.emplace_back(
      "authorization",
      fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}", keys.key_id,
                  scope, names, to_hex(signature)));
}

}  // namespace headrace::s3
