#include "store/s3/signer.h"

#include <fmt/format.h>
#include <openssl/evp.h>
#include <openssl/params.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>

#include "base/digest.h"
#include "base/text.h"

namespace headrace::s3 {
namespace {

using Digest = std::array<std::byte, 32>;

constexpr std::string_view kHashOfNothing =
    "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

/// HMAC-SHA256. Setting one up costs several times as much as using it.
class Hmac {
 public:
  explicit Hmac(Bytes key) : key_(text_of(key)) {
    const std::unique_ptr<EVP_MAC, decltype(&EVP_MAC_free)> algorithm(
        EVP_MAC_fetch(nullptr, "HMAC", nullptr), EVP_MAC_free);
    context_.reset(EVP_MAC_CTX_new(algorithm.get()));
    std::string digest = "SHA256";
    const std::array parameters{OSSL_PARAM_construct_utf8_string("digest", digest.data(), 0),
                                OSSL_PARAM_construct_end()};
    EVP_MAC_CTX_set_params(context_.get(), parameters.data());
  }

  Digest of(std::string_view text) {
    Digest digest{};
    EVP_MAC_init(context_.get(), reinterpret_cast<const unsigned char*>(key_.data()), key_.size(),
                 nullptr);
    EVP_MAC_update(context_.get(), reinterpret_cast<const unsigned char*>(text.data()),
                   text.size());
    EVP_MAC_final(context_.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr,
                  digest.size());
    return digest;
  }

 private:
  std::unique_ptr<EVP_MAC_CTX, decltype(&EVP_MAC_CTX_free)> context_{nullptr, EVP_MAC_CTX_free};
  std::string key_;
};

/// Deriving the key takes four of a signature's five HMACs, and it lasts a day.
Hmac& signing_key(const std::string& secret, const std::string& scope) {
  thread_local std::string derived_from;
  thread_local std::optional<Hmac> key;
  if (std::string inputs = scope + secret; inputs != derived_from) {
    key.emplace(bytes_of("AWS4" + secret));
    for (const std::string& part : split(scope, '/')) key.emplace(key->of(part));
    derived_from = std::move(inputs);
  }
  return *key;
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
  http::Headers& headers = request.headers;
  constexpr std::string_view kPayloadHeader = "x-amz-content-sha256";
  std::string payload(request.body_size() == 0 ? kHashOfNothing : "UNSIGNED-PAYLOAD");
  if (const auto given =
          std::ranges::find(headers, kPayloadHeader, &http::Headers::value_type::first);
      given != headers.end()) {
    payload = given->second;
  } else {
    headers.emplace_back(kPayloadHeader, payload);
  }
  headers.emplace_back("host", url.host);
  headers.emplace_back("x-amz-date", time);
  if (!keys.token.empty()) headers.emplace_back("x-amz-security-token", keys.token);
  std::sort(headers.begin(), headers.end());

  std::string lines;
  std::string names;
  for (const auto& [name, value] : headers) {
    // Caches and proxies rewrite others, such as Range.
    if (name != "host" && !name.starts_with("content-") && !name.starts_with("x-amz-")) continue;
    lines.append(name).append(":").append(value).append("\n");
    names.append(names.empty() ? "" : ";").append(name);
  }
  const std::string canonical =
      fmt::format("{}\n{}\n{}\n{}\n{}\n{}", request.method, url.path.empty() ? "/" : url.path,
                  url.query, lines, names, payload);
  const std::string scope = fmt::format("{}/{}/s3/aws4_request", day, region);
  const Digest signature = signing_key(keys.secret, scope)
                               .of(fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope,
                                               sha256_hex(bytes_of(canonical))));
  headers.emplace_back(
      "authorization",
      fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}", keys.key_id,
                  scope, names, to_hex(signature)));
}

}  // namespace headrace::s3
