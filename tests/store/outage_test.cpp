// What a long job meets: outages, failed renewals, damaged bytes, and the messages about them.

#include <sys/socket.h>

#include <future>

#include "base/parallel.h"
#include "store/credentials/credentials.h"
#include "store/http/route.h"
#include "store/http/secrets.h"
#include "store/remote/patience.h"
#include "store/remote/ranged_read.h"
#include "store/remote/remote_store.h"
#include "support.h"

namespace headrace::test {
namespace {

using remote::Failure;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

TEST(Outage, AReadOutlivesAnyNumberOfFailures) {
  for (const std::string& failure : {reply(500), std::string()}) {
    const MockServer server([&](const MockRequest& request) {
      return request.index % 13 < 12 ? failure : reply_with_range(request, kObject);
    });
    const Location file = file_on(server, "s3", {{"timeout", "2s"}});
    EXPECT_EQ(read_all(file), kObject);
  }
}

TEST(Outage, ABodyThatIsSentAgainAndAgainIsNoProgress) {
  remote::Patience patience(60);
  const Failure failure{Failure::Next::kRetry};
  double seconds = 0;
  while (true) {
    patience.on_bytes(8 * kMiB, 8 * kMiB);
    const auto wait = patience.after(failure);
    if (!wait) break;
    patience.on_time_passed(*wait);
    seconds += *wait;
    ASSERT_LT(seconds, 65);
  }
  EXPECT_GE(seconds, 60);
  EXPECT_TRUE(patience.has_run_out());
}

TEST(Outage, AnExpiredTokenAfterALongOutageIsStillRenewed) {
  remote::Patience patience(60);
  for (int i = 0; i < 100; ++i) ASSERT_TRUE(patience.after({Failure::Next::kRetry}));
  EXPECT_TRUE(patience.after({Failure::Next::kRetryBriefly}));
}

TEST(Outage, AWebServerThatNeverAnsweredIsNotWaitedFor) {
  const LoopbackSocket closed;
  // No other test uses this name, so it has never answered.
  const Location file = open_location(fmt::format("http://localhost:{}/a", closed.port));
  EXPECT_FAILS(read_all(file), kUnavailable, "3 attempts");
}

TEST(Outage, AStoreThatIsStillStartingIsWaitedFor) {
  const LoopbackSocket late;
  const Location file = open_location(
      "s3://b/k", options_for(fmt::format("http://127.0.0.1:{}", late.port), {{"hedge", "false"}}));
  IoCounters counters;
  std::future<std::string> bytes = std::async([&] { return read_all(file, {{}, &counters}); });
  while (counters.retries < 5) {
    ASSERT_EQ(bytes.wait_for(std::chrono::milliseconds(5)), std::future_status::timeout);
  }
  listen(late.socket.get(), 1);
  const FileDescriptor connection(accept(late.socket.get(), nullptr, nullptr));
  write_all(connection.get(), reply(200, {}, "up"), "the connection");
  EXPECT_EQ(bytes.get(), "up");
}

TEST(Outage, ThrottlingEndsWithTheBadSpell) {
  remote::Traffic traffic;
  traffic.on_throttled(1, 1);
  for (int i = 0; i < 300; ++i) traffic.on_success(10);
  for (int i = 0; i < 256; ++i) ASSERT_TRUE(traffic.try_enter());
}

TEST(Distance, ACacheInFrontOfAFarStoreIsNotNear) {
  remote::Traffic traffic;
  traffic.on_good_reply(0.0005, 0);
  EXPECT_TRUE(traffic.is_near());
  for (int i = 0; i < 40; ++i) traffic.on_good_reply(0.2, 0);  // This process is short of CPU.
  EXPECT_TRUE(traffic.is_near());
  for (int i = 0; i < 40; ++i) traffic.on_good_reply(i % 2 == 0 ? 0.03 : 0.0005, 0.03);
  EXPECT_FALSE(traffic.is_near());
}

TEST(Renewal, AFailedOrEmptyOneKeepsWhatIsStillValid) {
  using credentials::Credentials;
  std::atomic<int> fetches = 0;
  const auto cache = std::make_shared<credentials::Cache>([&] {
    return ++fetches == 1 ? Credentials{.token = "first", .lifetime = 2.5} : Credentials{};
  });
  int uses_after_renewal = 0;
  const auto use_until_refused = [&] {
    while (true) {
      if (const auto found = cache->get()) {
        ASSERT_EQ(found->token, "first");
        uses_after_renewal += fetches > 1 ? 1 : 0;
      }
      sleep_for(0.01, {});
    }
  };
  EXPECT_THROW(use_until_refused(), credentials::RenewalError);
  EXPECT_GT(uses_after_renewal, 2);
}

/// Reads from a mock, whose header "crc" states the CRC32C.
class CheckedStore final : public remote::RemoteStore {
 public:
  explicit CheckedStore(std::string root) : RemoteStore({.hedge = false}), root_(std::move(root)) {}

  StoreCapabilities capabilities() const override { return {}; }
  std::string url(std::string_view key) const override { return fmt::format("mock://{}", key); }
  std::optional<ObjectInfo> stat(const std::string& key, const IoContext& io) override {
    return remote::stat_by_reading(*this, key, io);
  }
  ListPage list(const ListRequest& /*request*/, const IoContext& /*io*/) override { return {}; }
  void read(ReadRequest request, ReadSink& sink, const IoContext& io) override {
    remote::start_read(*this, {.url = root_}, std::move(request), sink, io);
  }

 private:
  bool authorize(http::Request& /*request*/, remote::Authorization& /*authorization*/) override {
    return true;
  }
  Failure diagnose(const http::Request& request, const remote::Authorization& /*authorization*/,
                   const http::Reply& reply) override {
    return remote::failure_from_status(request, reply, "");
  }
  std::string version_of(const http::Reply& /*reply*/) const override { return "v"; }
  std::optional<Checksum> stated_checksum(const http::Reply& reply) const override {
    return Checksum{CrcKind::kCrc32c, http::parse_unsigned(reply.header("crc")).value_or(0)};
  }

  const std::string root_;
};

TEST(Checksums, ASmallObjectIsReadAgainAndALargeOneIsRefused) {
  for (const size_t size : {size_t{1000}, 2 * kMiB}) {
    const std::string object = random_bytes(size);
    std::string flipped = object;
    flipped[size / 3] ^= 1;
    const uint64_t crc = checksum_of(CrcKind::kCrc32c, bytes_of(object)).value;
    const MockServer server([&](const MockRequest& request) {
      std::string whole = reply_with_range(request, request.index < 3 ? flipped : object,
                                           {{"crc", std::to_string(crc)}});
      return whole.erase(whole.size() - (request.index == 3 ? 400 : 0));
    });
    const Location file{std::make_shared<CheckedStore>(server.url()), "a"};
    EXPECT_TRUE(read_bytes(*file.store, {.key = "a", .verify = false}, kGiB, {}).bytes == flipped);
    EXPECT_TRUE(read_bytes(*file.store, {"a", 1}, kGiB, {}).bytes == flipped.substr(1));
    if (size > kMiB) {
      EXPECT_FAILS(read_all(file), kInvalidData, "mock://a: the bytes");
    }
    EXPECT_TRUE(read_all(file) == object);
  }
}

TEST(Messages, HoldTheRequestIdAndTheTimeButNoSecretOrControlCharacter) {
  const MockServer server([](const MockRequest& request) {
    return reply(403, {{"x-amz-request-id", "R42\x1b"}},
                 "<Error><Code>No</Code><Message>bad token " +
                     request.header("x-amz-security-token").substr(0, 20) + "</Message></Error>");
  });
  const Location file = file_on(server, "s3", {{"session_token", "hush/hush+0123456789abcdef"}});
  EXPECT_THAT([&] { read_all(file.child("a\n\xc2\x9b")); },
              ThrowsMessage<Error>(AllOf(HasSubstr("a\\x0a\\x9b"), HasSubstr("bad token ***"),
                                         ContainsRegex("1 attempt in [0-9.]+ .*s, request id R42"),
                                         Not(HasSubstr("hush")), Not(HasSubstr("\x1b")))));
}

TEST(Messages, ARefusalThatNoRetryMendsIsNoOutage) {
  for (const auto& [status, kind] : {std::pair(400, ErrorKind::kUsage),
                                     {414, ErrorKind::kUsage},
                                     {401, ErrorKind::kPermissionDenied},
                                     {410, ErrorKind::kNotFound}}) {
    const MockServer server([status = status](const MockRequest&) { return reply(status); });
    EXPECT_THAT([&] { read_all(open_location(server.url() + "/a", options_for(server))); },
                testing::Throws<Error>(testing::Property(&Error::kind, kind)));
    EXPECT_EQ(server.requests().size(), 1);
  }
}

TEST(Messages, EveryKindOfSecretInARequestIsHidden) {
  const http::Request request{
      .url = "https://me:pass%2Fword@h/k?prefix=training&X-Amz-Signature=abcdef012",
      .headers = {{"authorization", "Bearer t0ken-1"}}};
  EXPECT_EQ(http::without_secrets("pass/word, abcdef012, Bearer t0ken-1, training", request),
            "***, ***, Bearer ***, training");
}

TEST(Messages, AMalformedUrlIsNotShown) {
  for (const char* url :
       {"https:/h/a?sig=hush", "/home/me/https:/h/a?sig=hush", "https://me:hush/1@h/a"}) {
    EXPECT_THAT([&] { open_location(url); }, ThrowsMessage<Error>(Not(HasSubstr("hush"))));
  }
  EXPECT_THAT([] { open_location("s3://b", {{"endpoint_url", "http://me:hush#1@h"}}); },
              ThrowsMessage<Error>(Not(HasSubstr("hush"))));
}

TEST(Proxy, APasswordNeedsNoEscapesAndIsKeptApart) {
  const http::Route route =
      http::find_route("https://h/", {.https_proxy = "me:a#b/c@d@Proxy:3128/"});
  EXPECT_EQ(route.proxy, "http://Proxy:3128");
  EXPECT_EQ(route.proxy_password, "a#b/c@d");
  EXPECT_EQ(route.first_hop.name, "proxy");
  EXPECT_FAILS(http::find_route("http://h/", {.http_proxy = "http://p:x"}), kUsage, "http_proxy");
}

TEST(Proxy, ExemptionsAreHostsDomainsNetworksAndPorts) {
  const char* list = "Example.com, .corp,*.lan 10.8.0.0/13,::1,[fd00::2],box:9000,192.0.2.1:80";
  for (const char* host : {"example.com", "a.example.com.", "a.corp", "corp", "b.lan", "10.15.0.1",
                           "::1", "fd00::2", "192.0.2.1"}) {
    EXPECT_TRUE(http::is_exempt({host, 80}, list)) << host;
  }
  for (const char* host : {"badexample.com", "com", "10.16.0.1", "::2", "box"}) {
    EXPECT_FALSE(http::is_exempt({host, 80}, list)) << host;
  }
  EXPECT_TRUE(http::is_exempt({"box", 9000}, list));
  EXPECT_TRUE(http::is_exempt({"any", 1}, "*"));
  EXPECT_FALSE(http::is_exempt({"any", 1}, ""));
}

TEST(Redirects, AreFollowedToWebServersOnlyAndNotForEver) {
  const MockServer server([](const MockRequest& request) {
    if (request.target == "/d/a") return reply(301, {{"location", "b c?x=1"}}, "moved");
    if (request.target == "/d/b%20c?x=1") return reply_with_range(request, kObject);
    return reply(302, {{"location", request.target == "/ftp" ? "ftp://127.0.0.1/a" : "/loop"}});
  });
  EXPECT_EQ(read_all(open_location(server.url() + "/d/a")), kObject);
  EXPECT_FAILS(read_all(open_location(server.url() + "/ftp")), kInvalidData,
               "other than a web server");
  EXPECT_FAILS(read_all(open_location(server.url() + "/loop")), kUnavailable, "without end");
}

TEST(StoreSet, ReadsTheEnvironmentAsItWasAndFreesItsStores) {
  const MockServer server(
      [](const MockRequest& request) { return reply_with_range(request, kObject); });
  std::vector<std::weak_ptr<Store>> stores;
  for (int i = 0; i < 40; ++i) {
    setenv("AWS_ENDPOINT_URL_S3", server.url().c_str(), 1);
    const StoreSet set(StorageOptions{{"anonymous", "true"}});
    setenv("AWS_ENDPOINT_URL_S3", "ftp://changed", 1);
    for (const std::string& url : {fmt::format("s3://b{}/a", i), server.url() + "/a?q"}) {
      const Location file = set.open(url);
      EXPECT_EQ(read_all(file), kObject);
      stores.push_back(file.store);
    }
  }
  unsetenv("AWS_ENDPOINT_URL_S3");
  EXPECT_LE(std::ranges::count(stores, false, &std::weak_ptr<Store>::expired), 17);
}

}  // namespace
}  // namespace headrace::test
