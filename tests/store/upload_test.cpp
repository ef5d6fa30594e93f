// Uploads against scripted stores: whose object it is, what a store lacks, and how parts flow.

#include <set>

#include "base/digest.h"
#include "base/parallel.h"
#include "mock_server.h"
#include "store/files/copy_file.h"
#include "store/remote/block_feeder.h"
#include "store/remote/checksum_text.h"
#include "store/remote/md5.h"
#include "store/s3/xml.h"
#include "support.h"

namespace headrace::test {
namespace {

using testing::Contains;
using testing::Field;
using testing::HasSubstr;

const std::string kTwoParts = random_bytes(9 * kMiB);
constexpr const char* kTokenHeader = "x-amz-meta-headrace-upload";

bool starts_upload(const MockRequest& request) { return request.target.ends_with("uploads="); }
bool completes(const MockRequest& request) {
  return request.method == "POST" && !starts_upload(request);
}

/// The replies of a store that takes everything, has nothing and confirms no checksum.
std::string agree(const MockRequest& request, const http::Headers& on_start = {}) {
  if (starts_upload(request)) {
    return reply(200, on_start,
                 fmt::format("<InitiateMultipartUploadResult><UploadId>{}</UploadId>"
                             "</InitiateMultipartUploadResult>",
                             request.index));
  }
  if (request.method == "PUT") return reply(200, {{"etag", "\"p\""}});
  if (request.method != "POST") return reply(404);
  return reply(
      200, {},
      "  <CompleteMultipartUploadResult><ETag>\"e-2\"</ETag></CompleteMultipartUploadResult>");
}

size_t count_requests(const MockServer& server, bool (*is_one)(const MockRequest&)) {
  return std::ranges::count_if(server.requests(), is_one);
}

TEST(Upload, ACompletionThatCarriesAnErrorIsRepeated) {
  int completions = 0;
  const MockServer server([&](const MockRequest& request) {
    return completes(request) && ++completions == 1 ? s3_error(200, "InternalError")
                                                    : agree(request);
  });
  EXPECT_EQ(put(file_on(server), kTwoParts).version, "e-2");
  EXPECT_EQ(completions, 2);
}

TEST(Upload, APartWhoseETagALateCopyChangedIsLookedUp) {
  for (const int refusal : {400, 200}) {
    const MockServer server([&](const MockRequest& request) {
      if (completes(request) &&
          request.message.body != s3::completion_document({{"late1"}, {"late2"}})) {
        return s3_error(refusal, "InvalidPart");
      }
      if (request.method != "GET") return agree(request);
      const bool first_page = request.target.find("marker=0") != std::string::npos;
      return reply(
          200, {},
          fmt::format("<ListPartsResult><IsTruncated>{0}</IsTruncated><Part><PartNumber>{1}"
                      "</PartNumber><ETag>late{1}</ETag></Part></ListPartsResult>",
                      first_page, first_page ? 1 : 2));
    });
    EXPECT_EQ(put(file_on(server), kTwoParts).version, "e-2");
    EXPECT_EQ(count_requests(server, starts_upload), 1);
  }
}

TEST(Upload, ALateCopyThatNobodyCheckedIsNotTaken) {
  int completions = 0;
  const MockServer server([&](const MockRequest& request) {
    EXPECT_NE(request.method, "GET");
    return completes(request) && ++completions == 1 ? s3_error(400, "InvalidPart") : agree(request);
  });
  put_blocks(file_on(server), kTwoParts);
  EXPECT_EQ(count_requests(server, starts_upload), 2);
}

TEST(Upload, AFailedPartAbortsIt) {
  const MockServer server([](const MockRequest& request) {
    return request.method == "PUT" ? s3_error(403, "AccessDenied") : agree(request);
  });
  EXPECT_FAILS(put(file_on(server), kTwoParts), kPermissionDenied, "AccessDenied");
  EXPECT_THAT(server.requests(), Contains(Field(&MockRequest::target, "/bucket/key?uploadId=0")));
}

TEST(Upload, ARepeatedStartAbortsNothing) {
  const MockServer server(
      [](const MockRequest& request) { return request.index == 0 ? "" : agree(request); });
  put(file_on(server), kTwoParts);
  EXPECT_THAT(server.requests(),
              testing::Each(Field(&MockRequest::method, testing::AnyOf("POST", "PUT"))));
}

TEST(Upload, ACreateOnlyWriteWhoseReplyWasLostGoesByItsTokenAndNotByTheBytes) {
  for (const bool ours : {true, false}) {
    std::string token;
    const MockServer server([&](const MockRequest& request) -> std::string {
      if (request.method != "PUT") {
        return reply_with_range(request, "same",
                                {{"etag", "v1"}, {kTokenHeader, ours ? token : "x"}});
      }
      token = request.header(kTokenHeader);
      return request.index == 0 ? "" : s3_error(412, "PreconditionFailed");
    });
    if (ours) {
      EXPECT_EQ(put(file_on(server), "same", {.overwrite = false}).version, "v1");
    } else {
      EXPECT_FAILS(put(file_on(server), "same", {.overwrite = false}), kChanged, "already exists");
    }
  }
}

TEST(Upload, AnOldObjectOfTheSameSizeNeverPassesForALostUpload) {
  const MockServer server([](const MockRequest& request) {
    if (completes(request)) return s3_error(404, "NoSuchUpload");
    if (request.method != "HEAD") return agree(request);
    return reply(200, {{"etag", "old-2"},
                       {kTokenHeader, "earlier"},
                       {"content-length", std::to_string(kTwoParts.size())}});
  });
  EXPECT_FAILS(put(file_on(server), kTwoParts), kUnavailable, "dropped the upload");
  EXPECT_EQ(count_requests(server, starts_upload), 4);
}

TEST(Upload, AWriterThatMayNotReadSaysThatItCannotTell) {
  const MockServer server([](const MockRequest& request) -> std::string {
    if (request.method != "PUT") return reply(403);
    return request.index == 0 ? "" : s3_error(412, "PreconditionFailed");
  });
  EXPECT_FAILS(put(file_on(server), "x", {.overwrite = false}), kUnavailable, "no telling");
}

TEST(Upload, AConflictAtTheCompletionStartsANewOne) {
  const MockServer server([](const MockRequest& request) {
    const bool first = completes(request) && request.target.ends_with("uploadId=0");
    return first ? s3_error(409, "ConditionalRequestConflict") : agree(request);
  });
  EXPECT_EQ(put(file_on(server), kTwoParts, {.overwrite = false}).version, "e-2");
  EXPECT_EQ(count_requests(server, starts_upload), 2);
}

TEST(Upload, WithoutConditionalWritesItLooksFirstAndKeepsItsChecksum) {
  for (const std::string_view bytes : {std::string_view("x"), std::string_view(kTwoParts)}) {
    std::atomic<bool> exists = false;
    std::atomic<int> refusals = 0;
    const MockServer server([&](const MockRequest& request) {
      if (!request.header("if-none-match").empty()) {
        ++refusals;
        return s3_error(501, "NotImplemented");
      }
      if (request.method == "PUT") {
        EXPECT_NE(request.header("x-amz-checksum-crc32c"), "");
      }
      return request.method == "HEAD" && exists ? reply(200, {{"etag", "e"}}) : agree(request);
    });
    const Location file = file_on(server);
    put(file, bytes, {.overwrite = false});
    exists = true;
    EXPECT_FAILS(put(file, bytes, {.overwrite = false}), kChanged, "already exists");
    EXPECT_EQ(refusals, 1);
  }
}

TEST(Upload, WithoutChecksumsItKeepsItsCondition) {
  for (const std::string_view bytes : {std::string_view("x"), std::string_view(kTwoParts)}) {
    const MockServer server([&](const MockRequest& request) {
      return request.header("x-amz-checksum-crc32c").empty() ? agree(request)
                                                             : s3_error(501, "NotImplemented");
    });
    put(file_on(server), bytes, {.overwrite = false});
    EXPECT_EQ(server.requests().back().header("if-none-match"), "*");
  }
}

std::string md5_of(std::string_view bytes) {
  remote::Md5 hash;
  hash.add(bytes_of(bytes));
  return hash.finish();
}

/// Knows MD5 and no CRC, as older S3 servers do. A bit flips in the first body for each target.
struct OldStore {
  std::string answer(const MockRequest& request) {
    if (request.method != "PUT") return agree(request);
    std::string body = request.message.body;
    if (!request.header("x-amz-checksum-crc32c").empty() && refuses_crc) {
      return s3_error(501, "NotImplemented");
    }
    if (flips && seen.insert(request.target).second) body[0] ^= 1;
    const std::string md5 = md5_of(body);
    const std::string stated = request.header("content-md5");
    if (!stated.empty() && stated != remote::to_base64(bytes_of(md5))) {
      return s3_error(400, "BadDigest");
    }
    parts[request.target] = body;
    return reply(200, {{"etag", to_hex(bytes_of(hides_md5 ? md5_of(md5) : md5))}});
  }

  std::string content() const {
    std::string joined;
    for (const auto& [target, body] : parts) joined += body;
    return joined;
  }

  bool flips = true;
  bool refuses_crc = false;
  bool hides_md5 = false;
  std::set<std::string> seen;
  std::map<std::string, std::string> parts;
};

TEST(Upload, AStoreWithoutCrcsIsHeldToAnMd5) {
  EXPECT_EQ(to_hex(bytes_of(md5_of("abc"))), "900150983cd24fb0d6963f7d28e17f72");
  for (const bool refuses_crc : {false, true}) {
    OldStore store{.refuses_crc = refuses_crc};
    const MockServer server([&](const MockRequest& request) { return store.answer(request); });
    const Location file = file_on(server);
    for (const std::string& bytes : {kObject, kTwoParts}) {
      for (const bool pulled : {false, true}) {
        store = {.refuses_crc = refuses_crc};
        pulled ? put_blocks(file, bytes) : put(file, bytes);
        EXPECT_TRUE(store.content() == bytes) << refuses_crc << pulled << bytes.size();
      }
    }
  }
}

TEST(Upload, ETagsThatOnlyLookLikeAnMd5CostOneRepeat) {
  OldStore store{.flips = false, .hides_md5 = true};
  const MockServer server([&](const MockRequest& request) { return store.answer(request); });
  const Location file = file_on(server);
  put(file, kTwoParts);
  EXPECT_TRUE(store.content() == kTwoParts);
  const size_t before = server.requests().size();
  put(file, kTwoParts);
  EXPECT_EQ(server.requests().size() - before, 4);
}

TEST(Upload, AStoreThatTakesOneChecksumGetsTheCrc) {
  const MockServer server([](const MockRequest& request) {
    const std::string crc = request.header("x-amz-checksum-crc32c");
    EXPECT_NE(crc, "");
    return request.header("content-md5").empty()
               ? reply(200, {{"etag", "e"}, {"x-amz-checksum-crc32c", crc}})
               : s3_error(400, "OnlyOneChecksum");
  });
  const Location file = file_on(server);
  put(file, "x");
  const size_t before = server.requests().size();
  put(file, "x");
  EXPECT_EQ(server.requests().size() - before, 1);
}

TEST(Copy, StartsALostUploadAgainAndNeverGivesDamagedBytesANewChecksum) {
  const std::string crc = remote::to_base64(checksum_of(CrcKind::kCrc32c, bytes_of(kTwoParts)));
  std::string stored = kTwoParts;
  const MockServer source([&](const MockRequest& request) {
    http::Headers headers{{"etag", "\"v1\""}, {"x-amz-checksum-crc32c", crc}};
    if (request.method == "GET") return reply_with_range(request, stored, headers);
    headers.emplace_back("content-length", std::to_string(stored.size()));
    return reply(200, headers);
  });
  const MockServer destination([](const MockRequest& request) {
    return request.target.ends_with("uploadId=0") ? s3_error(404, "NoSuchUpload") : agree(request);
  });
  const Location from = file_on(source);
  const Location to = file_on(destination);
  const ObjectInfo object = from.store->stat(from.key, {}).value();
  std::atomic<uint64_t> done = 0;
  copy_file(*from.store, object, to, {.bytes_done = &done}, {});
  EXPECT_EQ(done, stored.size());
  copy_object(*from.store, object, to, {}, {});

  stored.back() ^= 1;
  EXPECT_FAILS(copy_file(*from.store, object, to, {}, {}), kInvalidData, "CRC32C");
  EXPECT_FAILS(copy_object(*from.store, object, to, {}, {}), kInvalidData, "CRC32C");
  EXPECT_EQ(count_requests(destination, completes), 2);
}

TEST(Upload, OnlyAStoreThatConfirmsTheChecksumGetsATrailer) {
  for (const bool confirms : {false, true}) {
    const MockServer server([&](const MockRequest& request) {
      if (request.target.find("partNumber=1&") != std::string::npos) {
        EXPECT_EQ(request.header("x-amz-trailer"), confirms ? "x-amz-checksum-crc32c" : "");
        EXPECT_EQ(kTwoParts.starts_with(request.message.body), !confirms);
      }
      return agree(request, {{"x-amz-checksum-algorithm", confirms ? "CRC32C" : "none"}});
    });
    put_blocks(file_on(server), kTwoParts);
  }
}

TEST(Upload, WithoutVerifyItCarriesNoChecksum) {
  const MockServer server([](const MockRequest& request) {
    for (const auto& [name, value] : request.message.headers) {
      EXPECT_THAT(name + value, testing::Not(testing::ContainsRegex("checksum|content-md5")));
    }
    return agree(request, {{"x-amz-checksum-algorithm", "CRC32C"}});
  });
  put(file_on(server), "x", {.verify = false});
  put(file_on(server), kTwoParts, {.verify = false});
  put_blocks(file_on(server), kTwoParts, {.verify = false});
}

TEST(Upload, DataThatChangesBetweenTwoAttemptsIsAnError) {
  std::string bytes = kTwoParts;
  bool changed = false;
  const MockServer server([&](const MockRequest& request) {
    if (request.target.find("partNumber=1&") == std::string::npos || std::exchange(changed, true)) {
      return agree(request);
    }
    bytes[0] ^= 1;
    return s3_error(500, "InternalError");
  });
  EXPECT_FAILS(put_blocks(file_on(server), bytes), kChanged, "changed while it was being saved");
}

TEST(Upload, EncryptionAclAndStorageClassAreSignedWithWhatCreatesTheObject) {
  const MockServer server([](const MockRequest& request) { return agree(request); });
  const Location file = file_on(server, "s3",
                                {{"kms_key_id", "alias/a"},
                                 {"acl", "bucketOwnerFullControl"},
                                 {"storage_class", "standard-ia"}});
  put(file, "x");
  put(file, kTwoParts);
  const std::vector<MockRequest> requests = server.requests();
  for (const MockRequest& request : std::span(requests).first(2)) {
    for (const auto& [name, value] : {std::pair("x-amz-server-side-encryption", "aws:kms"),
                                      {"x-amz-server-side-encryption-aws-kms-key-id", "alias/a"},
                                      {"x-amz-acl", "bucket-owner-full-control"},
                                      {"x-amz-storage-class", "STANDARD_IA"}}) {
      EXPECT_EQ(request.header(name), value);
      EXPECT_THAT(request.header("authorization"), HasSubstr(name));
    }
  }
  EXPECT_THAT(requests.back().header("authorization"), HasSubstr("content-type;"));
  EXPECT_FAILS(file_on(server, "s3", {{"acl", "a\r\nb: c"}}), kUsage, "acl");
  EXPECT_FAILS(file_on(server, "s3", {{"kms_key_id", "k"}, {"server_side_encryption", "aes256"}}),
               kUsage, "aws:kms");
}

TEST(Upload, GcsTakesTheSameOptionsInBothOfItsProtocols) {
  const MockServer server([](const MockRequest& request) {
    return request.target.starts_with("/bucket/")
               ? agree(request)
               : reply(200, {}, R"({"name": "key", "size": "1", "generation": "5"})");
  });
  const Location file =
      file_on(server, "gs",
              {{"kms_key_id", "k1"}, {"acl", "bucket-owner-read"}, {"storage_class", "nearline"}});
  put(file, "x");
  const MockRequest insert = server.requests().back();
  EXPECT_THAT(insert.target, HasSubstr("kmsKeyName=k1"));
  EXPECT_THAT(insert.target, HasSubstr("predefinedAcl=bucketOwnerRead"));
  EXPECT_THAT(insert.message.body, HasSubstr(R"("storageClass":"NEARLINE")"));

  put(file, kTwoParts);
  const MockRequest start = server.requests().at(insert.index + 1);
  EXPECT_EQ(start.header("x-goog-encryption-kms-key-name"), "k1");
  EXPECT_EQ(start.header("x-goog-acl"), "bucket-owner-read");
  EXPECT_EQ(start.header("x-goog-storage-class"), "NEARLINE");

  put(file, kTwoParts, {.overwrite = false});
  for (const MockRequest& request : server.requests()) {
    if (request.target.find("/compose") == std::string::npos) continue;
    EXPECT_THAT(request.target, HasSubstr("destinationPredefinedAcl=bucketOwnerRead"));
    EXPECT_THAT(request.message.body, HasSubstr(R"("deleteSourceObjects":true)"));
    return;
  }
  FAIL() << "nothing was composed";
}

TEST(Upload, ExpressAndZonalBucketsAreRefusedBeforeAnyByte) {
  const MockServer server(
      [](const MockRequest&) { return reply(200, {}, R"({"locationType": "zone"})"); });
  EXPECT_FAILS(put(open_location("s3://b--use1-az4--x-s3/key", options_for(server)), "x"), kUsage,
               "S3 Express");
  EXPECT_FAILS(put(file_on(server, "gs"), "x"), kUsage, "zonal");
  EXPECT_THAT(server.requests(), testing::ElementsAre(Field(&MockRequest::method, "GET")));
}

TEST(Upload, AGcsPartThatLandsAfterItWasCancelledAndRemovedIsRemovedAgain) {
  const MockServer server([](const MockRequest& request) {
    return request.method == "POST" ? std::string(MockServer::kHang) : reply(404);
  });
  auto writer = file_on(server, "gs").store->write("a", {.overwrite = false}, {});
  const size_t before = server.requests().size();
  writer->append(bytes_of(kTwoParts), nullptr);
  while (server.requests().size() == before) sleep_for(0.005, {});
  writer.reset();
  const std::vector<MockRequest> requests = server.requests();
  ASSERT_EQ(requests.size(), before + 3);
  EXPECT_EQ(requests.back().method, "DELETE");
  EXPECT_THAT(requests.back().target, testing::EndsWith("-0.headrace-part"));
  EXPECT_EQ(requests.back().target, requests[before + 1].target);
}

TEST(Upload, AStalledPartHoldsUpNoOtherInLessMemoryThanOnePart) {
  const std::string bytes(40 * kMiB, 'x');
  std::stop_source stop;
  std::set<std::string> parts;
  const MockServer server([&](const MockRequest& request) {
    if (request.method == "PUT" && parts.insert(request.target).second && parts.size() == 8) {
      stop.request_stop();
    }
    const bool stalls = request.target.find("partNumber=1&") != std::string::npos;
    return stalls ? std::string(MockServer::kHang) : agree(request);
  });
  EXPECT_FAILS(put_blocks(file_on(server), bytes, {}, kMiB, {stop.get_token()}), kCancelled, "");
}

// Attempts read, stall for good and start again as the seed says. All that do not stall must end.
TEST(BlockFeeder, NoScheduleStopsItOrMixesUpBytes) {
  constexpr size_t kParts = 8;
  constexpr size_t kPartBytes = 20'001;
  const std::string bytes = random_bytes(kParts * kPartBytes);
  for (uint64_t seed = 0; seed < 100; ++seed) {
    Random random(seed);
    CopiedBlocks source(bytes, BlockSource::kMinMemoryBytes * (1 + random.below(4)));
    remote::BlockFeeder feeder(source, kParts, [] {});
    struct Attempt {
      size_t part = 0;
      std::unique_ptr<http::BodyReader> reader;
      std::string sent;
      std::shared_ptr<bool> paused = std::make_shared<bool>();
    };
    const auto start = [&](size_t part) {
      return Attempt{part, feeder.body(part * kPartBytes, kPartBytes)->open()};
    };
    const Attempt stalled = start(0);
    std::vector<Attempt> running;
    size_t next = 1;
    while (next < kParts || !running.empty()) {
      if (next < kParts && running.size() + 1 < feeder.max_parts())
        running.push_back(start(next++));
      if (std::ranges::all_of(running, [](const Attempt& a) { return *a.paused; })) {
        ASSERT_TRUE(feeder.feed()) << "seed " << seed;
      } else if (random.below(4) == 0) {
        feeder.feed();
      }
      Attempt& attempt = running[random.below(running.size())];
      if (random.below(300) == 0) attempt = start(attempt.part);
      if (*attempt.paused) continue;
      std::string room(1 + random.below(3000), '\0');
      room.resize(attempt.reader->fill(attempt.sent.size(), std::as_writable_bytes(std::span(room)),
                                       [paused = attempt.paused] { *paused = false; }));
      *attempt.paused = room.empty();
      attempt.sent += room;
      if (attempt.sent.size() < kPartBytes) continue;
      ASSERT_TRUE(attempt.sent == bytes.substr(attempt.part * kPartBytes, kPartBytes)) << seed;
      running.erase(running.begin() + (&attempt - running.data()));
    }
  }
}

}  // namespace
}  // namespace headrace::test
