// Retries, resumption, hedging and deadlines, against scripted replies.

#include <sys/wait.h>

#include <thread>

#include "base/request_log.h"
#include "mock_server.h"
#include "support.h"

namespace headrace::test {
namespace {

using testing::Contains;
using testing::Field;
using testing::HasSubstr;
using testing::Not;

const std::string kHang(MockServer::kHang);

std::string without_tail(std::string reply, size_t bytes) {
  return reply.erase(reply.size() - bytes);
}

TEST(Transport, PassingFailuresAreRetriedAndCounted) {
  const MockServer server([](const MockRequest& request) {
    const std::vector<std::string> script{reply(500), reply(503, {{"retry-after", "60"}}), "",
                                          "garbage\r\n\r\n"};
    return request.index < script.size() ? script[request.index]
                                         : reply_with_range(request, kObject);
  });
  IoCounters counters;
  EXPECT_EQ(read_all(file_on(server), {{}, &counters}), kObject);
  EXPECT_EQ(counters.requests, server.requests().size());
  EXPECT_EQ(counters.retries, counters.requests - 1);
  EXPECT_EQ(counters.bytes_read, kObject.size());
}

TEST(Transport, EveryAttemptIsLoggedForTheTimeline) {
  const MockServer server([](const MockRequest& request) {
    return request.index == 0 ? reply(500) : reply_with_range(request, kObject);
  });
  client_request_log().start();
  read_all(file_on(server));
  const std::vector<RequestRecord> records = client_request_log().take();
  ASSERT_EQ(records.size(), 2);
  EXPECT_EQ(records[0].status, 500);
  EXPECT_EQ(records[1].status, 200);
  EXPECT_EQ(records[1].bytes, kObject.size());
  EXPECT_TRUE(records[1].start < records[1].first_byte && records[1].first_byte <= records[1].end);
}

TEST(Transport, ACutBodyIsResumedAtTheSameVersion) {
  const MockServer server([](const MockRequest& request) {
    return without_tail(reply_with_range(request, kObject), request.index == 0 ? 400 : 0);
  });
  EXPECT_EQ(read_all(file_on(server)), kObject);
  EXPECT_EQ(server.requests().back().header("range"), "bytes=600-999");
  EXPECT_EQ(server.requests().back().header("if-match"), "\"v1\"");
}

TEST(Transport, TwoVersionsAreNeverMixedEvenIfTheServerIgnoresThePin) {
  const MockServer server([](const MockRequest& request) {
    if (request.index == 0) return without_tail(reply_with_range(request, kObject), 400);
    return reply_with_range(request, random_bytes(1000, 2), {{"etag", "\"v2\""}});
  });
  EXPECT_FAILS(read_all(file_on(server)), kChanged, "s3://bucket/key");
}

TEST(Transport, ACutBodyWithoutAVersionIsNotResumed) {
  const MockServer server([](const MockRequest& request) {
    return without_tail(reply_with_range(request, kObject, {}), 1);
  });
  EXPECT_FAILS(read_all(open_location(server.url() + "/a", options_for(server))), kUnavailable,
               "cut short");
}

TEST(Transport, AnIgnoredOrWrongRangeStillGivesTheRightBytes) {
  const MockServer server([](const MockRequest& request) {
    if (request.index > 0) return reply(200, {{"etag", "v1"}}, kObject);
    return reply(206, {{"etag", "v1"}, {"content-range", "bytes 501-510/1000"}}, "0123456789");
  });
  const Location file = file_on(server);
  EXPECT_EQ(read_bytes(*file.store, {file.key, 500, 10}, 10, {}).bytes, kObject.substr(500, 10));
  EXPECT_FALSE(file.store->capabilities().ranges);
}

TEST(Transport, AReplyOfUnstatedLengthIsRead) {
  const MockServer server([](const MockRequest&) {
    return "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\nabc\r\n2\r\nde\r\n0\r\n\r\n";
  });
  const Location file = open_location(server.url() + "/a");
  EXPECT_EQ(read_bytes(*file.store, {file.key, 1, 3}, 9, {}).bytes, "bcd");
  EXPECT_EQ(file.store->stat(file.key, {})->size, 5);
}

TEST(Transport, AStallIsHedgedBeforeOrWithinTheBody) {
  const MockServer server([](const MockRequest& request) {
    if (request.index == 1) return kHang;
    const std::string whole = reply_with_range(request, kObject);
    return request.index == 3 ? without_tail(whole, 400) + kHang : whole;
  });
  const Location file = file_on(server, "s3", {{"hedge", "true"}});
  IoCounters counters;
  for (int i = 0; i < 3; ++i) EXPECT_EQ(read_all(file, {{}, &counters}), kObject);
  EXPECT_GE(counters.hedges, 2);
  EXPECT_EQ(counters.retries, 0);
}

TEST(Transport, WithoutHedgingAStallWaitsForItsRetry) {
  const MockServer server([](const MockRequest& request) {
    return request.index == 1 ? kHang : reply_with_range(request, kObject);
  });
  const Location file = file_on(server, "s3", {{"hedge", "false"}, {"timeout", "4s"}});
  IoCounters counters;
  for (int i = 0; i < 2; ++i) EXPECT_EQ(read_all(file, {{}, &counters}), kObject);
  EXPECT_EQ(counters.hedges, 0);
  EXPECT_GE(counters.retries, 1);
}

TEST(Transport, ASilentOrThrottlingServerMeetsTheDeadline) {
  for (const std::string& answer : {kHang, reply(503)}) {
    const MockServer server([&](const MockRequest&) { return answer; });
    const Location file = file_on(server, "s3", {{"timeout", "300ms"}});
    EXPECT_FAILS(read_all(file), kUnavailable, "no progress for 300 ms");
    EXPECT_FAILS(put(file, random_bytes(200 * kKiB)), kUnavailable, "s3://bucket/key");
  }
}

TEST(Transport, ReadsThatWaitForTheirTurnMeetTheDeadlineToo) {
  const MockServer server([](const MockRequest& request) {
    if (request.index == 0) return reply(503);
    return request.target == "/bucket/key" ? reply_with_range(request, kObject) : kHang;
  });
  const Location file = file_on(server, "s3", {{"timeout", "500ms"}});
  read_all(file);  // Lowers the concurrency.
  EXPECT_FAILS(read_many(*file.store, {64, {"silent"}}, kMiB, {}), kUnavailable, "no progress");
  EXPECT_LT(server.requests().size(), 64);
}

TEST(Transport, AnUnreachableEndpointIsNamed) {
  const LoopbackSocket closed;
  const std::string endpoint = fmt::format("http://127.0.0.1:{}", closed.port);
  EXPECT_FAILS(read_all(open_location("s3://b/k", options_for(endpoint, {{"timeout", "300ms"}}))),
               kUnavailable, "cannot reach " + endpoint);
}

TEST(Transport, AStopEndsReadsAndUploadsThatHang) {
  for (const bool upload : {false, true}) {
    std::stop_source stop;
    const MockServer server([&](const MockRequest& request) {
      if (request.method == "POST") {
        return reply(200, {},
                     "<InitiateMultipartUploadResult><UploadId>7</UploadId>"
                     "</InitiateMultipartUploadResult>");
      }
      stop.request_stop();
      return kHang;
    });
    const Location file = file_on(server, "s3", {{"timeout", "1h"}});
    if (upload) {
      EXPECT_FAILS(write_bytes(*file.store, file.key, bytes_of(random_bytes(9 * kMiB)), {},
                               {stop.get_token()}),
                   kCancelled, "");
      EXPECT_THAT(server.requests(), Contains(Field(&MockRequest::method, "DELETE")));
    } else {
      EXPECT_FAILS(read_all(file, {stop.get_token()}), kCancelled, "");
    }
  }
}

#ifndef __SANITIZE_THREAD__  // It allows no new thread after a fork.
TEST(Transport, AForkedChildUsesTheStoreWhileItsParentDoes) {
  const MockServer server(
      [](const MockRequest& request) { return reply_with_range(request, kObject); });
  const Location file = file_on(server);
  ASSERT_EQ(read_all(file), kObject);
  const std::jthread parent([&](const std::stop_token& stop) {
  // AddressSanitizer's own allocator is not safe to fork while other threads use it.
#ifndef __SANITIZE_ADDRESS__
    for (int i = 0; i < 300 && !stop.stop_requested(); ++i) EXPECT_EQ(read_all(file), kObject);
#else
    std::ignore = stop;
#endif
  });
  for (int i = 0; i < 10; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(30);
      _exit(read_all(file) == kObject ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}
#endif

TEST(Web, AQueryIsSentAsItIsButNeverShown) {
  const MockServer server([](const MockRequest&) { return reply(403, {}, "sig=a%2Fb+c"); });
  const Location folder = open_location(server.url() + "/my%20files?sig=a%2Fb+c#part");
  const Location file = folder.child("a b?.bin");
  EXPECT_THAT([&] { read_all(file); }, testing::ThrowsMessage<Error>(testing::AllOf(
                                           HasSubstr("403"), Not(HasSubstr("sig=")))));
  EXPECT_EQ(server.requests().at(0).target, "/my%20files/a%20b%3F.bin?sig=a%2Fb+c");
  EXPECT_FAILS(file.store->list({}, {}), kUsage, "cannot list");
  EXPECT_FAILS(put(file, "x"), kUsage, "can only be read");
}

TEST(Web, ARedirectToAnotherServerDropsTheToken) {
  const MockServer other(
      [](const MockRequest& request) { return reply_with_range(request, kObject); });
  const MockServer server(
      [&](const MockRequest&) { return reply(302, {{"location", other.url() + "/b"}}); });
  const Location file = open_location(server.url() + "/a", {{"token", "hush"}});
  EXPECT_EQ(read_bytes(*file.store, {file.key, 5, 5}, 5, {}).bytes, kObject.substr(5, 5));
  EXPECT_EQ(server.requests().at(0).header("authorization"), "Bearer hush");
  EXPECT_EQ(other.requests().at(0).header("authorization"), "");
}

}  // namespace
}  // namespace headrace::test
