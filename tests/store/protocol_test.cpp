// What is particular to S3 and GCS, and the settings that select a store.

#include "base/file.h"
#include "mock_server.h"
#include "store/s3/configuration.h"
#include "store/s3/xml.h"
#include "support.h"
#include "support/temp_dir.h"

namespace headrace::test {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;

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
  EXPECT_EQ(s3::bucket_url({{.endpoint_url = "http://h:9/base"}}, "b", "x"), "http://h:9/base/b");
  EXPECT_EQ(
      s3::bucket_url({{.endpoint_url = "http://h:9", .addressing_style = "virtual"}}, "b", "x"),
      "http://b.h:9");
}

TEST(S3, PartitionsFipsAndDualStackHaveTheirOwnHosts) {
  EXPECT_EQ(s3::bucket_url({}, "b", "us-iso-east-1"), "https://b.s3.us-iso-east-1.c2s.ic.gov");
  EXPECT_EQ(s3::bucket_url({}, "b", "eusc-de-east-1"), "https://b.s3.eusc-de-east-1.amazonaws.eu");
  EXPECT_EQ(s3::bucket_url({{}, true, true}, "b", "us-east-2"),
            "https://b.s3-fips.dualstack.us-east-2.amazonaws.com");
}

TEST(S3, TheCredentialsFileGivesSettingsToo) {
  const TempDir folder;
  write_file(folder / "config",
             "[profile c]\nregion = us-west-1\nuse_fips_endpoint = true\n"
             "[profile d]\nignore_configured_endpoint_urls = true\n");
  write_file(folder / "keys",
             "[c]\nregion = eu-west-3\nendpoint_url = http://c\n"
             "[d]\nendpoint_url = http://d\n");
  for (const char* name :
       {"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION"}) {
    unsetenv(name);
  }
  setenv("AWS_CONFIG_FILE", (folder / "config").c_str(), 1);
  setenv("AWS_SHARED_CREDENTIALS_FILE", (folder / "keys").c_str(), 1);
  const s3::S3Settings settings = s3::with_aws_defaults({.profile = "c"});
  EXPECT_EQ(settings.region, "eu-west-3");
  EXPECT_EQ(settings.endpoint_url, "http://c");
  EXPECT_TRUE(settings.use_fips);
  EXPECT_EQ(s3::with_aws_defaults({.profile = "d"}).endpoint_url, "");
}

TEST(S3, ThrottlingIsKnownByItsCodeWhateverTheStatus) {
  for (const int status : {400, 403}) {
    const MockServer server([&](const MockRequest& request) {
      return request.index < 2 ? s3_error(status, "KMS.ThrottlingException")
                               : reply_with_range(request, "data");
    });
    EXPECT_EQ(read_all(file_on(server)), "data");
  }
}

TEST(S3, AStoreThatWantsTheBucketInTheHostNamesTheOption) {
  const MockServer server(
      [](const MockRequest&) { return s3_error(400, "PathStyleRequestNotAllowed"); });
  EXPECT_THAT([&] { read_all(file_on(server)); },
              testing::ThrowsMessage<Error>(HasSubstr("addressing_style")));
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

TEST(S3, OnlyChosenUploadsAreAbortedOnEveryPage) {
  const MockServer server([](const MockRequest& request) {
    if (request.method == "DELETE") return reply(204);
    const bool is_first = request.index == 0;
    return reply(200, {},
                 fmt::format("<ListMultipartUploadsResult><IsTruncated>{0}</IsTruncated>"
                             "<NextKeyMarker>run/b</NextKeyMarker>"
                             "<NextUploadIdMarker>8</NextUploadIdMarker>"
                             "<Upload><Key>run/a</Key><UploadId>{1}</UploadId></Upload>"
                             "<Upload><Key>run/b</Key><UploadId>8</UploadId></Upload>"
                             "<Upload><Key>far/a</Key><UploadId>9</UploadId></Upload>"
                             "</ListMultipartUploadsResult>",
                             is_first, request.index));
  });
  file_on(server).store->abort_uploads("run/", [](auto name) { return name == "a"; }, {});
  const auto target = [](const auto& matcher) { return Field(&MockRequest::target, matcher); };
  EXPECT_THAT(server.requests(),
              ElementsAre(target(testing::HasSubstr("uploads")), target("/bucket/run/a?uploadId=0"),
                          target(testing::HasSubstr("upload-id-marker=8")),
                          target("/bucket/run/a?uploadId=2")));
  EXPECT_FAILS(s3::parse_uploads("<ListMultipartUploadsResult><Upload><Key>a</Key></Upload>"
                                 "</ListMultipartUploadsResult>"),
               kInvalidData, "lacks a key or id");
}

TEST(S3, ARefusedStatIsExplained) {
  const MockServer server([](const MockRequest& request) {
    return request.method == "HEAD" ? reply(403) : s3_error(403, "SignatureDoesNotMatch");
  });
  EXPECT_FAILS(file_on(server).store->stat("key", {}), kPermissionDenied, "SignatureDoesNotMatch");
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
