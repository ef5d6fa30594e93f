// Profiles and faults. Times are checked only from below, which a busy machine cannot break.
#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "base/parallel.h"
#include "serve/faults.h"
#include "serve/profile.h"
#include "serve/served.h"
#include "support/errors.h"

namespace headrace::serve {
namespace {

using test::RawClient;
using test::RawReply;
using test::Served;

const std::string kContent(100'000, 'x');

/// A server that holds kContent as "b/k".
struct Faulty : Served {
  explicit Faulty(const std::string& faults) : Served({.faults = faults}) {
    write_file(path("k"), kContent);
  }
};

template <typename Body>
double seconds_taken(Body body) {
  const double start = monotonic_seconds();
  body();
  return monotonic_seconds() - start;
}

TEST(Profile, FirstByteHasTheStatedPercentiles) {
  std::vector<double> draws(20'000);
  Random random(1);
  for (double& draw : draws) draw = find_profile("s3").first_byte_seconds(random.next());
  std::sort(draws.begin(), draws.end());
  EXPECT_NEAR(draws[10'000], 0.030, 0.001);
  EXPECT_NEAR(draws[19'000], 0.075, 0.002);
  EXPECT_EQ(find_profile(" Loopback").first_byte_seconds(1), 0);
}

TEST(Profile, LimitsRequestsForEachPrefixOrBucket) {
  const auto admitted_in_last_second = [](const char* profile, bool writes = false) {
    RateLimiter limiter(find_profile(profile));
    int admitted = 0;
    for (int i = 0; i < 120'000; ++i) {
      admitted +=
          limiter.admit("b", i % 2 == 0 ? "one/k" : "two/k", writes, i / 40'000.0) && i >= 80'000;
    }
    return admitted;
  };
  EXPECT_NEAR(admitted_in_last_second("s3"), 2 * 5500, 5);
  EXPECT_NEAR(admitted_in_last_second("gcs"), 5000, 5);
  EXPECT_NEAR(admitted_in_last_second("gcs", true), 1000, 5);
  EXPECT_NEAR(admitted_in_last_second("s3-dilated"), 2 * 550, 5);
  EXPECT_EQ(admitted_in_last_second("loopback"), 40'000);
}

TEST(Profile, PacesAConnectionInBothDirections) {
  const Served served({.profile = "s3"});
  const std::string content(18'000'000, 'x');
  EXPECT_GE(seconds_taken([&] { served.ask("PUT /b/k", "", content); }), 0.2);
  EXPECT_GE(seconds_taken([&] { EXPECT_TRUE(served.ask("GET /b/k").body == content); }), 0.2);
}

TEST(Profile, WaitingConnectionsTakeNoThread) {
  const Served served({.profile = "gcs"});
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const auto before = threads();
  std::vector<RawClient> clients;
  for (int i = 0; i < 300; ++i)
    clients.emplace_back(served.connect()).send(RawClient::format("GET /b"));
  for (RawClient& client : clients) EXPECT_EQ(client.receive().status, 200);
  EXPECT_LE(threads(), before);
}

TEST(FaultSpec, DrawsTheStatedShares) {
  const FaultSpec spec(" Throttle = 5% , stall=0.1:2s,short_page=50%,mixed=7%, ");
  std::map<FaultKind, double> shares;
  Random random(1);
  for (int i = 0; i < 100'000; ++i) shares[spec.draw(Operation::kRead, random).kind] += 1e-5;
  EXPECT_NEAR(shares[FaultKind::kNone], 0.78, 0.005);
  EXPECT_NEAR(shares[FaultKind::kThrottle], 0.05 + 0.07 / 6, 0.003);
  EXPECT_NEAR(shares[FaultKind::kStall], 0.1 + 0.07 / 6, 0.003);
  EXPECT_EQ(shares.size(), 7U);
}

TEST(FaultSpec, NamesWhatIsWrong) {
  EXPECT_FAILS(FaultSpec("trottle=5%"), kUsage, "'throttle'");
  EXPECT_FAILS(FaultSpec("throttle"), kUsage, "NAME=SHARE");
  EXPECT_FAILS(FaultSpec("cut=1%;error=1%"), kUsage, "commas");
  EXPECT_FAILS(FaultSpec("cut=5"), kUsage, "0% to 100%");
  EXPECT_FAILS(FaultSpec("cut=5%:1s"), kUsage, "duration");
  EXPECT_FAILS(FaultSpec("stall=5%:2h"), kUsage, "at most 1h");
  EXPECT_FAILS(FaultSpec("cut=1%,CUT=2%"), kUsage, "twice");
  EXPECT_FAILS(FaultSpec("cut=60%,replace=60%"), kUsage, "120%");
}

TEST(Faults, DependOnTheSeedAndNotOnTheOrderOfRequests) {
  const auto failures = [](const std::string& seed, bool reversed) {
    const Faulty served("error=50%,seed=" + seed);
    std::set<int> failed;
    for (int i = 0; i < 40; ++i) {
      const int key = reversed ? 39 - i : i;
      if (served.ask(fmt::format("GET /b/{}", key)).status == 500) failed.insert(key);
    }
    return failed;
  };
  EXPECT_EQ(failures("1", false), failures("1", true));
  EXPECT_NE(failures("1", false), failures("2", false));
}

TEST(Faults, RefuseInEachProtocolsOwnWay) {
  for (const auto& [name, s3, gcs] :
       {std::tuple("throttle", 503, 429), {"error", 500, 500}, {"expired", 400, 401}}) {
    const Faulty served(name + std::string("=100%"));
    EXPECT_EQ(served.ask("PUT /b/k", "", "changed").status, s3);
    EXPECT_EQ(served.ask("GET /b/k", "Authorization: Bearer x\r\n").status, gcs);
    EXPECT_EQ(served.ask("GET /storage/v1/b/b/o/k?alt=media").status, gcs);
    EXPECT_TRUE(served.stored("k") == kContent);
  }
}

TEST(Faults, BreakConnections) {
  EXPECT_TRUE(Faulty("reset=100%").ask("GET /b/k").reset);
  const Faulty served("cut=100%");
  const RawReply cut = served.ask("GET /b/k");
  EXPECT_EQ(cut.status, 200);
  EXPECT_FALSE(cut.whole);
  EXPECT_EQ(served.server().meters()[0].bytes_sent, cut.body.size());
  EXPECT_EQ(served.ask("PUT /b/k", "", "took effect").status, 0);
  EXPECT_EQ(served.stored("k"), "took effect");
  EXPECT_FALSE(served.ask("POST /b/k?uploads").whole);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(served.path("")), {}), 1);
}

TEST(Faults, DelayTheRightBytes) {
  for (const char* spec : {"stall=100%:30ms", "drip=100%:30ms"}) {
    const Faulty served(spec);
    for (int i = 0; i < 4; ++i) {
      EXPECT_GE(seconds_taken([&] { EXPECT_TRUE(served.ask("GET /b/k").body == kContent); }), 0.03);
    }
    EXPECT_GE(seconds_taken([&] { served.ask("PUT /b/k"); }), 0.03);
  }
}

TEST(Faults, ReplaceAnObjectOrIgnoreItsRange) {
  const Faulty served("replace=100%");
  const RawReply first = served.ask("GET /b/k");
  EXPECT_EQ(test::between(served.ask("GET /b").body, "<ETag>", "<"), first.header("ETag"));
  EXPECT_EQ(served.ask("GET /b/k", "If-Match: " + first.header("ETag") + "\r\n").status, 412);

  const RawReply whole = Faulty("ignore-range=100%").ask("GET /b/k", "Range: bytes=1-2\r\n");
  EXPECT_EQ(whole.status, 200);
  EXPECT_TRUE(whole.body == kContent);
}

TEST(Faults, ShortenPagesAndHideAnErrorInA200) {
  const Faulty served("short-page=100%,error-in-200=100%");
  served.ask("PUT /b/other");
  const RawReply page = served.ask("GET /b?list-type=2");
  EXPECT_EQ(page.element("KeyCount"), "1");
  const std::string token = page.element("NextContinuationToken");
  EXPECT_EQ(served.ask("GET /b?list-type=2&continuation-token=" + token).element("Key"), "other");

  const std::string id = served.ask("POST /b/k?uploads").element("UploadId");
  const RawReply completed = served.ask("POST /b/k?uploadId=" + id);
  EXPECT_EQ(completed.status, 200);
  EXPECT_EQ(completed.element("Code"), "InternalError");
}

}  // namespace
}  // namespace headrace::serve
