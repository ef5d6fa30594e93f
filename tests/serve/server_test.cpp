#include <gmock/gmock.h>
#include <sys/stat.h>

#include <set>

#include "base/parallel.h"
#include "serve/net/request_reader.h"
#include "serve/served.h"
#include "support/errors.h"

namespace headrace::serve {
namespace {

namespace fs = std::filesystem;
using test::RawClient;
using test::RawReply;
using test::Served;
using testing::HasSubstr;
using testing::Not;

TEST(Server, MetersEachListenerApart) {
  const Served served({.listeners = 2});
  served.server().request_log(1).start();
  served.ask("PUT /b/k", "", "0123456789");
  EXPECT_EQ(served.ask("GET /b/k", "Range: bytes=2-4\r\n", "", 1).body, "234");
  served.ask("GET /b/missing", "", "", 1);
  served.ask("GET /b?list-type=2", "", "", 1);

  const auto figures = [&](int listener) {
    const Meter meter = served.server().meters().at(listener);
    return std::tuple(meter.bytes_sent, meter.bytes_received, meter.requests, meter.write_requests);
  };
  EXPECT_EQ(figures(0), std::tuple(0U, 10U, 1U, 1U));
  EXPECT_EQ(figures(1), std::tuple(3U, 0U, 3U, 1U));
  const std::vector<RequestRecord> log = served.server().request_log(1).take();
  ASSERT_EQ(log.size(), 3U);
  const auto read = std::find_if(log.begin(), log.end(), [](auto r) { return r.status == 206; });
  ASSERT_NE(read, log.end());
  EXPECT_EQ(read->bytes, 3U);
  EXPECT_TRUE(read->start <= read->first_byte && read->first_byte <= read->end);
}

TEST(Server, TakesAWholeUrlAsTheTarget) {
  const Served served;
  served.ask("PUT /b/k", "", "content");
  EXPECT_EQ(served.ask("GET http://localhost:9000/b/k").body, "content");
  EXPECT_EQ(served.ask("GET https://localhost/b?list-type=2").element("KeyCount"), "1");
}

TEST(Server, NeverLeavesItsFolder) {
  const Served served;
  write_file(served.outside("private/secret"), "secret");
  fs::create_symlink(served.outside("private/secret"), served.path("file-link"));
  fs::create_directory_symlink("../../private", served.path("folder-link"));
  fs::create_directory_symlink("../private", served.outside("root/bucket-link"));

  for (const std::string path :
       {"/b/../../private/secret", "/b/%2e%2e%2f%2e%2e/private/secret", "/../private/secret",
        "/bucket-link/secret", "/b/folder-link/secret", "/b/folder-link/new/deep", "/b/k%00/x"}) {
    EXPECT_EQ(served.ask("GET " + path).status, 404) << path;
    EXPECT_GE(served.ask("PUT " + path, "", "changed").status, 400) << path;
    EXPECT_EQ(served.ask("PUT /b/copy", "x-amz-copy-source: " + path + "\r\n").status, 404) << path;
    served.ask("DELETE " + path);
  }
  EXPECT_EQ(served.ask("GET /b/file-link").status, 404);
  EXPECT_EQ(served.ask("GET /b/" + served.outside("private/secret")).status, 404);
  EXPECT_EQ(served.ask("GET /storage/v1/b/..%2Fprivate/o/secret?alt=media").status, 404);
  for (const std::string query : {"", "&delimiter=/", "&prefix=folder-link/", "&prefix=../../"}) {
    EXPECT_EQ(served.ask("GET /b?list-type=2" + query).element("KeyCount"), "0") << query;
  }
  EXPECT_THAT(served.ask("GET /").body, Not(HasSubstr("bucket-link")));

  EXPECT_EQ(served.ask("PUT /b/file-link", "", "replaces the link").status, 200);
  EXPECT_EQ(read_file(served.outside("private/secret"), 100), "secret");
  EXPECT_EQ(std::distance(fs::directory_iterator(served.outside("private")), {}), 1);
}

TEST(Server, MountsFollowLinksAndAreReadOnly) {
  const test::TempDir folder;
  write_file(folder / "elsewhere/file", "content");
  fs::create_directories(folder / "mounted");
  fs::create_symlink(folder / "elsewhere/file", folder / "mounted/link");
  fs::create_directory_symlink(".", folder / "mounted/cycle");
  const Served served({.mounts = {{"m", folder / "mounted"}}});

  EXPECT_EQ(served.ask("GET /m/link").body, "content");
  EXPECT_EQ(served.ask("GET /m?list-type=2").element("KeyCount"), "1");
  EXPECT_EQ(served.ask("GET /m/../elsewhere/file").status, 404);
  EXPECT_EQ(served.ask("PUT /m/new").status, 403);
  EXPECT_EQ(served.ask("DELETE /m/link").status, 403);
}

TEST(Server, AnswersNoWebPage) {
  const Served served;
  EXPECT_EQ(served.ask("PUT /b/k", "Origin: http://page.localhost\r\n").status, 403);
  RawClient client = served.connect();
  client.send("GET /b HTTP/1.1\r\nHost: 127.0.0.1.invalid\r\n\r\n");
  EXPECT_EQ(client.receive().status, 403);
}

TEST(Server, ExplainsKeysThatAFolderCannotHold) {
  const Served served;
  ASSERT_EQ(mkfifo(served.path("pipe").c_str(), 0600), 0);
  EXPECT_EQ(served.ask("GET /b/pipe").status, 404);
  served.ask("PUT /b/a/b");
  EXPECT_THAT(served.ask("PUT /b/a").body, HasSubstr("both an object and a folder"));
  EXPECT_THAT(served.ask("PUT /b/a/b/c").body, HasSubstr("both an object and a folder"));
  EXPECT_THAT(served.ask("PUT /b/a//c").body, HasSubstr("plain path"));
  EXPECT_THAT(served.ask("PUT /b/" + std::string(256, 'x')).body, HasSubstr("plain path"));
}

TEST(Server, AnswersPipelinedRequestsInOrder) {
  const Served served;
  RawClient client = served.connect();
  client.send(RawClient::format("PUT /missing/k", "", "dropped") +
              RawClient::format("PUT /b/k", "", "kept") + RawClient::format("GET /b/k") +
              "nonsense\r\n\r\n");
  EXPECT_EQ(client.receive().status, 404);
  EXPECT_EQ(client.receive().status, 200);
  EXPECT_EQ(client.receive().body, "kept");
  EXPECT_EQ(client.receive().status, 400);
  EXPECT_EQ(client.receive().status, 0);
}

TEST(Server, RefusesAHugeHead) {
  const Served served;
  RawClient client = served.connect();
  client.send("GET /b HTTP/1.1\r\nx: " + std::string(70'000, 'x'));
  const RawReply reply = client.receive();
  EXPECT_TRUE(reply.status == 400 || reply.reset);
}

TEST(Server, KeepsNothingOfAnInterruptedUpload) {
  const Served served;
  {
    RawClient client = served.connect();
    client.send("PUT /b/k HTTP/1.1\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n");
    EXPECT_EQ(client.receive().status, 100);
    client.send("half");
    EXPECT_EQ(served.ask("GET /b?list-type=2").element("KeyCount"), "0");
  }
  for (int i = 0; i < 1000 && !fs::is_empty(served.path("")); ++i) sleep_for(0.01, {});
  EXPECT_TRUE(fs::is_empty(served.path("")));
}

TEST(Server, FinishesAReadOfAnObjectThatIsReplaced) {
  const Served served;
  const std::string first(16 * kMiB, 'a');
  served.ask("PUT /b/k", "", first);
  RawClient reader = served.connect();
  reader.send(RawClient::format("GET /b/k"));
  while (served.server().meters()[0].bytes_sent == 0) sleep_for(0.001, {});
  served.ask("PUT /b/k", "", "second");
  EXPECT_TRUE(reader.receive().body == first);
}

TEST(Server, GivesEveryWriteANewVersion) {
  const Served served;
  std::set<std::string> versions;
  for (int i = 0; i < 50; ++i) versions.insert(served.ask("PUT /b/k", "", "same").header("ETag"));
  EXPECT_EQ(versions.size(), 50U);
}

TEST(Server, LetsOneOfManyCreateOnlyWritesWin) {
  const Served served;
  std::atomic<int> winners = 0;
  parallel_for(16, 8, [&](size_t i) {
    winners += served.ask("PUT /b/a/k", "If-None-Match: *\r\n", std::to_string(i)).status == 200;
  });
  EXPECT_EQ(winners, 1);
}

TEST(Server, ResumesAGcsUploadWhereItStopped) {
  const Served served;
  const std::string location = served
                                   .ask("POST /upload/storage/v1/b/b/o?uploadType=resumable&name=k",
                                        "x-goog-api-client: 1\r\n")
                                   .header("Location");
  const auto put = [&](const std::string& range, const std::string& body) {
    return served.ask("PUT " + location.substr(location.find("/upload")),
                      "Content-Range: bytes " + range + "\r\n", body);
  };
  EXPECT_EQ(put("*/*", "").header("Range"), "");
  EXPECT_EQ(put("0-3/*", "1234").status, 308);
  EXPECT_EQ(put("6-8/9", "789").status, 400);
  EXPECT_EQ(put("*/9", "").header("Range"), "bytes=0-3");
  // 0xe3069283, the check value of CRC-32C.
  EXPECT_THAT(put("2-8/9", "3456789").body, HasSubstr(R"("crc32c":"4waSgw==")"));
  EXPECT_EQ(put("*/*", "").status, 200);
  EXPECT_EQ(served.stored("k"), "123456789");
}

TEST(Server, NamesWhatIsWrongWithItsOptions) {
  const Served served;
  const std::string folder = served.path("");
  write_file(served.path("file"), "text");
  const auto start = [](const ServerOptions& options) { const Server server(options); };
  EXPECT_FAILS(start({served.path("missing")}), kNotFound, "missing");
  EXPECT_FAILS(start({served.path("file")}), kUsage, "not a folder");
  EXPECT_FAILS(start({folder, served.server().ports()[0]}), kUnavailable, "another port");
  EXPECT_FAILS(start({.directory = folder, .profile = "gsc"}), kUsage, "gcs");
  EXPECT_FAILS(start({.directory = folder, .tls_key = "key"}), kUsage, "both");
  const std::string file = served.path("file");
  EXPECT_FAILS(start({.directory = folder, .tls_certificate = file, .tls_key = file}), kUsage,
               "PEM");
}

TEST(RequestReader, TakesAnEmptyChunkedBodyByteByByte) {
  const std::string text = "PUT /b/k HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";
  RequestReader reader([](const Request&) {}, [](std::string_view) { FAIL(); });
  for (size_t at = 0; at < text.size(); ++at) {
    ASSERT_EQ(reader.feed(text.substr(at, 1)), at + 1 == text.size());
  }
}

TEST(RequestReader, UnwrapsNestedChunksInAnyPortions) {
  const std::string inner =
      "3;chunk-signature=0\r\nabc\r\n2\r\n\r\n\r\n0\r\nx-amz-checksum:0\r\n\r\n";
  const std::string text = fmt::format(
      "PUT /b/k?a+b=c%2Bd&flag HTTP/1.1\r\nContent-Encoding: aws-chunked\r\n"
      "X-Amz-Decoded-Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n"
      "7\r\n{}\r\n{:x}\r\n{}\r\n0\r\n\r\n",
      inner.substr(0, 7), inner.size() - 7, inner.substr(7));
  for (size_t step = 1; step <= text.size(); ++step) {
    Request request;
    std::string body;
    RequestReader reader([&](Request head) { request = std::move(head); },
                         [&](std::string_view bytes) { body += bytes; });
    for (size_t at = 0; at < text.size(); at += step) {
      ASSERT_EQ(reader.feed(text.substr(at, step)), at + step >= text.size()) << step;
    }
    EXPECT_EQ(body, "abc\r\n");
    EXPECT_EQ(request.body_size, 5U);
    EXPECT_EQ(request.query, (http::Query{{"a b", "c+d"}, {"flag", ""}}));
  }
}

}  // namespace
}  // namespace headrace::serve
