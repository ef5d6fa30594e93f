// What is particular to S3 and GCS, and the settings that select a store.

#include "base/file.h"
#include "base/parallel.h"
#include "mock_server.h"
#include "store/s3/configuration.h"
#include "store/s3/xml.h"
#include "support.h"
#include "support/temp_dir.h"

namespace headrace::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;

std::string s3_error(int status, std::string_view code, const http::Headers& headers = {}) {
  return reply(status, headers, fmt::format("<Error><Code>{}</Code></Error>", code));
}

std::string started(std::string_view id) {
  return reply(200, {},
               fmt::format("<InitiateMultipartUploadResult><UploadId>{}</UploadId>"
                           "</InitiateMultipartUploadResult>",
                           id));
}

const std::string kCompleted =
    reply(200, {},
          "  <CompleteMultipartUploadResult><ETag>\"e-2\"</ETag></CompleteMultipartUploadResult>");

TEST(Settings, MistakesAreNamedWithoutSecrets) {
  EXPECT_FAILS(open_location("s3://b", {{"endpoint_ur", "x"}}), kUsage, "'endpoint_url'");
  EXPECT_FAILS(open_location("s3://b", {{"anonymous", "maybe"}}), kUsage, "'anonymous'");
  EXPECT_FAILS(open_location("s3://b", {{"access_key_id", "x"}}), kUsage, "secret_access_key");
  EXPECT_FAILS(open_location("s3://b", {{"endpoint_url", "ftp://u:pw@h"}}), kUsage, "'ftp://h'");
  EXPECT_FAILS(open_location("s3://b", {{"region", "a.example/"}}), kUsage, "region");
  EXPECT_FAILS(open_location("s3://key:secret@b/k"), kUsage, "s3://BUCKET/KEY");
  EXPECT_FAILS(open_location("az://b/k"), kUsage, "gs://");
}

TEST(Settings, EqualBucketsAndOptionsShareAStore) {
  const StorageOptions options = options_for("http://127.0.0.1:1");
  EXPECT_EQ(open_location("s3://b/x", options).store, open_location("S3://b", options).store);
  EXPECT_NE(open_location("s3://b/x", options).store, open_location("s3://c/x", options).store);
  EXPECT_EQ(open_location("gs://b//x/../y", options).url(), "gs://b//x/../y");
}

TEST(S3, TheConfigFileGivesEndpointAndRegion) {
  const TempDir folder;
  write_file(
      folder / "config",
      "[profile a]\r\nregion=eu-west-3\r\nendpoint_url = http://a/\r\n# region = no\r\n"
      "[profile b]\ns3 =\n  addressing_style = virtual\nservices = mine\nendpoint_url = http://no\n"
      "[services mine]\nsts =\n  endpoint_url = http://no\ns3 =\n  endpoint_url = b:9\n");
  for (const char* name :
       {"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION"}) {
    unsetenv(name);
  }
  setenv("AWS_CONFIG_FILE", (folder / "config").c_str(), 1);
  EXPECT_EQ(s3::with_aws_defaults({.profile = "a"}).endpoint_url, "http://a");
  EXPECT_EQ(s3::with_aws_defaults({.profile = "a"}).region, "eu-west-3");
  EXPECT_EQ(s3::with_aws_defaults({.profile = "b"}).endpoint_url, "https://b:9");
  EXPECT_EQ(s3::with_aws_defaults({.profile = "b"}).addressing_style, "virtual");
  EXPECT_EQ(s3::with_aws_defaults({.profile = "b"}).region, "us-east-1");
}

TEST(S3, ABucketIsAHostUnlessItsNameForbids) {
  EXPECT_EQ(s3::bucket_url({}, "b", "eu-west-1"), "https://b.s3.eu-west-1.amazonaws.com");
  EXPECT_EQ(s3::bucket_url({}, "a.b", "cn-north-1"), "https://s3.cn-north-1.amazonaws.com.cn/a.b");
  EXPECT_EQ(s3::bucket_url({.endpoint_url = "http://h:9/base"}, "b", "x"), "http://h:9/base/b");
  EXPECT_EQ(s3::bucket_url({.endpoint_url = "http://h:9", .addressing_style = "virtual"}, "b", "x"),
            "http://b.h:9");
}

TEST(S3, TheRegionIsDiscoveredOnce) {
  const MockServer server([](const MockRequest& request) {
    if (request.header("authorization").find("/eu-west-3/") == std::string::npos) {
      return reply(301, {{"x-amz-bucket-region", "eu-west-3"}});
    }
    return reply_with_range(request, "data");
  });
  const Location file = file_on(server);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(read_all(file), "data");
  EXPECT_EQ(server.requests().size(), 4);
}

TEST(S3, ListedKeysAreDecodedOnlyIfTheReplySaysSo) {
  const auto keys = [](std::string_view encoding) {
    return s3::parse_listing(
               fmt::format(
                   "<ListBucketResult>{}<Contents><Key>a+%2B&amp;</Key><Size>1</Size></Contents>"
                   "<Contents><Key>marker/</Key><Size>0</Size></Contents></ListBucketResult>",
                   encoding))
        .objects;
  };
  EXPECT_THAT(keys(""), ElementsAre(Field(&ObjectInfo::key, "a+%2B&")));
  EXPECT_THAT(keys("<EncodingType>url</EncodingType>"),
              ElementsAre(Field(&ObjectInfo::key, "a +&")));
  EXPECT_FAILS(s3::parse_listing("<ListBucketResult><Contents>"), kInvalidData, "ListBucketResult");
}

TEST(S3, ARefusedStatIsExplained) {
  const MockServer server([](const MockRequest& request) {
    return request.method == "HEAD" ? reply(403) : s3_error(403, "SignatureDoesNotMatch");
  });
  EXPECT_FAILS(file_on(server).store->stat("key", {}), kPermissionDenied, "SignatureDoesNotMatch");
}

TEST(S3, ACompletionThatCarriesAnErrorIsRepeated) {
  int completions = 0;
  const MockServer server([&](const MockRequest& request) {
    if (request.target.ends_with("uploads=")) return started("7");
    if (request.method == "PUT") return reply(200, {{"etag", "\"p\""}});
    return ++completions == 1 ? s3_error(200, "InternalError") : kCompleted;
  });
  EXPECT_EQ(put(file_on(server), random_bytes(9 * kMiB)).version, "e-2");
  EXPECT_EQ(completions, 2);
}

TEST(S3, APartWhoseETagALateCopyChangedIsLookedUp) {
  for (const int refusal : {400, 200}) {
    const MockServer server([&](const MockRequest& request) {
      if (request.target.ends_with("uploads=")) return started("7");
      if (request.method == "PUT") return reply(200, {{"etag", "early"}});
      if (request.method == "POST") {
        const bool current = request.message.body == s3::completion_document({"late1", "late2"});
        return current ? kCompleted : s3_error(refusal, "InvalidPart");
      }
      const bool first_page = request.target.find("marker=0") != std::string::npos;
      return reply(
          200, {},
          fmt::format("<ListPartsResult><IsTruncated>{0}</IsTruncated><Part><PartNumber>{1}"
                      "</PartNumber><ETag>late{1}</ETag></Part></ListPartsResult>",
                      first_page, first_page ? 1 : 2));
    });
    EXPECT_EQ(put(file_on(server), random_bytes(9 * kMiB)).version, "e-2");
  }
}

TEST(S3, AFailedPartAbortsTheUpload) {
  const MockServer server([](const MockRequest& request) {
    if (request.method == "POST") return started("7");
    return request.method == "PUT" ? s3_error(403, "AccessDenied") : reply(204);
  });
  EXPECT_FAILS(put(file_on(server), random_bytes(9 * kMiB)), kPermissionDenied, "AccessDenied");
  EXPECT_THAT(server.requests(), Contains(Field(&MockRequest::target, "/bucket/key?uploadId=7")));
}

TEST(S3, AnUploadOrphanedByALostReplyIsAbortedButNotAnotherWriters) {
  std::vector<std::string> aborted;
  const MockServer server([&](const MockRequest& request) -> std::string {
    if (request.index == 0) return "";
    if (request.method == "DELETE") aborted.push_back(request.target);
    if (request.method == "POST")
      return request.target.ends_with("uploads=") ? started("ours") : kCompleted;
    if (request.target.ends_with("uploads=")) {
      return reply(200, {},
                   "<ListMultipartUploadsResult>"
                   "<Upload><Key>key</Key><UploadId>lost</UploadId></Upload>"
                   "<Upload><Key>key</Key><UploadId>theirs</UploadId></Upload>"
                   "<Upload><Key>key2</Key><UploadId>other</UploadId></Upload>"
                   "</ListMultipartUploadsResult>");
    }
    return reply(200, {{"etag", "p"}},
                 request.target.ends_with("theirs") ? "<ListPartsResult><Part/></ListPartsResult>"
                                                    : "<ListPartsResult/>");
  });
  put(file_on(server), random_bytes(9 * kMiB));
  EXPECT_THAT(aborted, ElementsAre("/bucket/key?uploadId=lost"));
}

TEST(S3, ACreateOnlyWriteWhoseReplyWasLostKnowsItsOwnObject) {
  for (const std::string stored : {"ours", "them"}) {
    const MockServer server([&](const MockRequest& request) -> std::string {
      if (request.method != "PUT") return reply_with_range(request, stored);
      return request.index == 0 ? "" : s3_error(412, "PreconditionFailed");
    });
    if (stored == "ours") {
      EXPECT_EQ(put(file_on(server), "ours", {.overwrite = false}).version, "v1");
    } else {
      EXPECT_FAILS(put(file_on(server), "ours", {.overwrite = false}), kChanged, "already exists");
    }
  }
}

TEST(RequesterPays, IsDeclaredOnBothClouds) {
  const MockServer server(
      [](const MockRequest& request) { return reply_with_range(request, "x"); });
  read_all(file_on(server, "s3", {{"requester_pays", "True"}}));
  EXPECT_EQ(server.requests().back().header("x-amz-request-payer"), "requester");
  EXPECT_THAT(server.requests().back().header("authorization"), HasSubstr("x-amz-request-payer"));
  read_all(file_on(server, "gs", {{"requester_pays", "my-project"}}));
  EXPECT_THAT(server.requests().back().target, HasSubstr("&userProject=my-project"));
  read_all(file_on(server, "s3", {{"requester_pays", "False"}}));
  EXPECT_EQ(server.requests().back().header("x-amz-request-payer"), "");
}

TEST(Gcs, AReadIsPinnedToItsGenerationAndAsksForTheStoredBytes) {
  const MockServer server([](const MockRequest&) { return reply(412); });
  EXPECT_FAILS(read_bytes(*file_on(server, "gs").store, {"a/b", 0, 1, "17"}, 1, {}), kChanged,
               "gs://bucket/a/b");
  const MockRequest request = server.requests().at(0);
  EXPECT_EQ(request.target, "/download/storage/v1/b/bucket/o/a%2Fb?alt=media&ifGenerationMatch=17");
  EXPECT_EQ(request.header("accept-encoding"), "gzip");
  EXPECT_EQ(request.header("authorization"), "Bearer hush-token");
}

TEST(Gcs, APartThatLandsAfterItWasCancelledAndRemovedIsRemovedAgain) {
  const MockServer server([](const MockRequest& request) {
    return request.method == "DELETE" ? reply(404) : std::string(MockServer::kHang);
  });
  const std::string content(9 * kMiB, 'x');
  auto writer = file_on(server, "gs").store->write("a", {.overwrite = false}, {});
  writer->append(bytes_of(content), nullptr);
  while (server.requests().empty()) sleep_for(0.005, {});
  writer.reset();
  const std::vector<MockRequest> requests = server.requests();
  ASSERT_EQ(requests.size(), 3);
  EXPECT_EQ(requests[2].method, "DELETE");
  EXPECT_THAT(requests[2].target, testing::EndsWith("-0.headrace-part"));
  EXPECT_EQ(requests[2].target, requests[1].target);
}

TEST(Gcs, TheEmulatorVariableNeedsNoSchemeOrCredentials) {
  const MockServer server(
      [](const MockRequest& request) { return reply_with_range(request, "x"); });
  setenv("STORAGE_EMULATOR_HOST", server.url().substr(7).c_str(), 1);
  const Location file = open_location("gs://bucket/key");
  unsetenv("STORAGE_EMULATOR_HOST");
  EXPECT_EQ(read_all(file), "x");
  EXPECT_EQ(server.requests().at(0).header("authorization"), "");
}

}  // namespace
}  // namespace headrace::test
