// What every Store promises, checked on each kind of store that can be written.

#include <map>

#include "backends.h"
#include "base/parallel.h"
#include "base/text.h"
#include "support.h"
#include "wiretap.h"

namespace headrace::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

struct Kind {
  const char* name;
  std::unique_ptr<Backend> (*start)();
};

std::ostream& operator<<(std::ostream& out, const Kind& kind) { return out << kind.name; }

class Conformance : public testing::TestWithParam<Kind> {
 protected:
  static void TearDownTestSuite() { running.clear(); }

  void SetUp() override {
    std::unique_ptr<Backend>& entry = running[GetParam().name];
    if (!entry) entry = GetParam().start();
    backend = entry.get();
    if (!backend->missing.empty()) {
      if (environment_variable("CI") == "true") FAIL() << backend->missing;
      GTEST_SKIP() << backend->missing;
    }
    folder = backend->root.child(random_token() + '/');
    store = folder.store.get();
  }

  Location at(std::string_view name) const { return folder.child(name); }

  Location through(const Wiretap& tap, std::string_view name) const {
    return open_location(at(name).url(), options_for(tap.url(), {{"hedge", "false"}}));
  }

  /// Names of objects and then folders, relative to the test's folder.
  std::vector<std::string> list(const std::string& prefix, bool recursive = true,
                                const std::string& after = "") const {
    const ListPage page =
        list_all(*store, {folder.key + prefix, recursive, after.empty() ? "" : at(after).key}, {});
    std::vector<std::string> names;
    names.reserve(page.objects.size());
    for (const ObjectInfo& object : page.objects) names.push_back(object.key);
    names.insert(names.end(), page.folders.begin(), page.folders.end());
    for (std::string& name : names) name.erase(0, folder.key.size());
    return names;
  }

  static inline std::map<std::string, std::unique_ptr<Backend>> running;
  Backend* backend = nullptr;
  Location folder;
  Store* store = nullptr;
};

TEST_P(Conformance, WriteStatAndListAgreeOnSizeAndVersion) {
  const ObjectInfo written = put(at("a"), "hello");
  EXPECT_NE(written.version, "");
  for (const ObjectInfo& seen :
       {written, *store->stat(at("a").key, {}), list_all(*store, {folder.key}, {}).objects.at(0)}) {
    EXPECT_EQ(seen.key, at("a").key);
    EXPECT_EQ(seen.size, 5);
    EXPECT_EQ(seen.version, written.version);
  }
  EXPECT_EQ(read_bytes(*store, {written.key, 0, {}, written.version}, 5, {}).bytes, "hello");
}

TEST_P(Conformance, RangesAreClippedAtTheEnd) {
  for (const std::string bytes : {"0123456789", ""}) {
    put(at("a"), bytes);
    for (const uint64_t offset : {0, 3, 9, 10, 99}) {
      for (const auto length : {std::optional<uint64_t>(), {1}, {7}, {UINT64_MAX}}) {
        const ReadResult result = read_bytes(*store, {at("a").key, offset, length}, 99, {});
        EXPECT_EQ(result.bytes, bytes.substr(std::min(offset, bytes.size()), length.value_or(99)));
        EXPECT_EQ(result.object.size, bytes.size());
      }
    }
  }
}

TEST_P(Conformance, WhatIsMissingIsNamed) {
  put(at("folder/a"), "x");
  EXPECT_FALSE(store->stat(at("nothing").key, {}));
  EXPECT_FALSE(store->stat(at("folder").key, {}));
  EXPECT_FAILS(read_all(at("nothing")), kNotFound, at("nothing").url());
  EXPECT_THAT(list("nothing/"), IsEmpty());
}

TEST_P(Conformance, RemovingIsIdempotent) {
  put(at("a"), "x");
  store->remove(at("a").key, {});
  store->remove(at("a").key, {});
  EXPECT_FALSE(store->stat(at("a").key, {}));
}

TEST_P(Conformance, KeysAreLiteral) {
  const std::vector<std::string> names{"100%25 %", "a b+c", "caf\u00e9/\u732b", "q?x=1&y#z",
                                       "~<'\">=;,@$"};
  for (const std::string& name : names) put(at(name), name);
  EXPECT_EQ(list(""), names);
  for (const std::string& name : names) {
    EXPECT_EQ(read_all(at(name)), name);
    EXPECT_THAT(list(name), ElementsAre(name));
  }
}

TEST_P(Conformance, ListingsFollowPrefixDelimiterAndStart) {
  for (const char* name : {"b/2", "a", "b/1", "b/c/3", "bb", "c/4"}) put(at(name), "x");
  EXPECT_THAT(list(""), ElementsAre("a", "b/1", "b/2", "b/c/3", "bb", "c/4"));
  EXPECT_THAT(list("", false), ElementsAre("a", "bb", "b/", "c/"));
  EXPECT_THAT(list("b"), ElementsAre("b/1", "b/2", "b/c/3", "bb"));
  EXPECT_THAT(list("b/", false), ElementsAre("b/1", "b/2", "b/c/"));
  EXPECT_THAT(list("", true, "b/2"), ElementsAre("b/c/3", "bb", "c/4"));
}

TEST_P(Conformance, ALongListingIsWhole) {
  std::vector<std::string> names(backend->pages ? 1005 : 20);
  std::vector<ReadRequest> reads;
  for (size_t i = 0; i < names.size(); ++i) {
    names[i] = fmt::format("{:04}", i);
    if (i % 4 == 0) reads.push_back({at(names[i]).key});
  }
  parallel_for(names.size(), backend->pages ? 16 : 4,
               [&](size_t i) { put(at(names[i]), names[i]); });
  EXPECT_EQ(list(""), names);
  EXPECT_EQ(store->list({folder.key}, {}).next_page_token.empty(), !backend->pages);
  for (const ReadResult& result : read_many(*store, reads, 4, {})) {
    EXPECT_EQ(at(result.bytes).key, result.object.key);
  }
}

TEST_P(Conformance, ALargeObjectAppearsWholeAtCommit) {
  const auto bytes = std::make_shared<std::string>(random_bytes(17 * kMiB + 5));
  IoCounters counters;
  const auto writer =
      store->write(at("big").key, {.max_bytes_in_flight = 1, .sync = false}, {{}, &counters});
  for (size_t offset = 0; offset < bytes->size(); offset += 3 * kMiB + 1) {
    writer->append(bytes_of(std::string_view(*bytes).substr(offset, 3 * kMiB + 1)), bytes);
    writer->append({}, nullptr);
  }
  EXPECT_FALSE(store->stat(at("big").key, {}));
  const ObjectInfo object = writer->commit();
  EXPECT_EQ(bytes.use_count(), 1);
  EXPECT_GE(counters.bytes_written, bytes->size());
  EXPECT_EQ(object.version, store->stat(object.key, {})->version);
  EXPECT_THAT(list(""), ElementsAre("big"));

  std::string back(bytes->size() - 1, '\0');
  read_into(*store, object, 1, std::as_writable_bytes(std::span(back)), {});
  EXPECT_TRUE(back == bytes->substr(1));
}

/// One request, parts from memory, or pulled parts, each with and without `overwrite`.
void for_each_kind_of_upload(const std::function<void(std::string_view, bool, bool)>& body) {
  static const std::string bytes = random_bytes(8 * kMiB + 77);
  for (const bool overwrite : {false, true}) {
    for (const auto& [size, pulled] :
         {std::pair<size_t, bool>(kMiB, false), {bytes.size(), false}, {bytes.size(), true}}) {
      SCOPED_TRACE(fmt::format("{} bytes, pulled {}, overwrite {}", size, pulled, overwrite));
      EXPECT_NO_THROW(body(std::string_view(bytes).substr(0, size), pulled, overwrite));
    }
  }
}

TEST_P(Conformance, AnUploadLeavesItsChecksumWithTheStore) {
  for_each_kind_of_upload([&](std::string_view bytes, bool pulled, bool overwrite) {
    const Location file = at(random_token());
    const ObjectInfo object = pulled ? put_blocks(file, bytes, {.overwrite = overwrite})
                                     : put(file, bytes, {.overwrite = overwrite});
    EXPECT_TRUE(read_all(file) == bytes);
    if (backend->port == 0) return;
    EXPECT_EQ(store->checksum(object, {}), checksum_of(CrcKind::kCrc32c, bytes_of(bytes)));
  });
}

TEST_P(Conformance, ABitThatFlipsOnTheWayUpIsNeverKept) {
  if (backend->port == 0) return;
  for_each_kind_of_upload([&](std::string_view bytes, bool pulled, bool overwrite) {
    std::atomic<bool> armed = true;
    const Wiretap tap(backend->port, [&](std::string& sent) {
      const size_t at = sent.find(bytes.substr(300'000, 8));
      if (at != std::string::npos && armed.exchange(false)) sent[at] ^= 1;
      return Wiretap::kPass;
    });
    const std::string name = random_token();
    const Location file = through(tap, name);
    const WriteOptions options{.overwrite = overwrite};
    pulled ? put_blocks(file, bytes, options) : put(file, bytes, options);
    EXPECT_FALSE(armed);
    EXPECT_TRUE(read_all(at(name)) == bytes);
  });
}

TEST_P(Conformance, AnUploadWhoseLastReplyIsLostKnowsItsOwnObject) {
  if (backend->port == 0) return;
  for_each_kind_of_upload([&](std::string_view bytes, bool pulled, bool overwrite) {
    if (pulled) return;
    std::atomic<bool> armed = true;
    const Wiretap tap(backend->port, [&](std::string& sent) {
      const std::string line = sent.substr(0, std::min<size_t>(sent.find("\r\n"), 400));
      const auto has = [&](const char* text) { return line.find(text) != std::string::npos; };
      const bool publishes =
          bytes.size() == kMiB ? line.starts_with("PUT /") || line.starts_with("POST /")
                               : line.starts_with("POST /") && (has("uploadId") || has("/compose"));
      return publishes && armed.exchange(false) ? Wiretap::kLoseReply : Wiretap::kPass;
    });
    const std::string name = random_token();
    IoCounters counters;
    const Location file = through(tap, name);
    const ObjectInfo object = write_bytes(*file.store, file.key, bytes_of(bytes),
                                          {.overwrite = overwrite}, {{}, &counters});
    EXPECT_FALSE(armed);
    EXPECT_EQ(object.version, store->stat(file.key, {}).value().version);
    EXPECT_TRUE(read_all(at(name)) == bytes);
    if (bytes.size() > kMiB) {
      EXPECT_LT(counters.bytes_written, 2 * bytes.size());
    }
  });
}

TEST_P(Conformance, AnAbandonedWriteLeavesTheOldObject) {
  put(at("a"), "old");
  const std::string bytes = random_bytes(9 * kMiB);
  store->write(at("a").key, {}, {})->append(bytes_of(bytes), nullptr);
  EXPECT_EQ(read_all(at("a")), "old");
  EXPECT_THAT(list(""), ElementsAre("a"));
}

TEST_P(Conformance, AReplacedObjectIsSeenAsChanged) {
  const ObjectInfo old = put(at("a"), "old");
  EXPECT_NE(put(at("a"), "newer").version, old.version);
  EXPECT_EQ(read_all(at("a")), "newer");
  if (backend->preconditions) {
    EXPECT_FAILS(read_bytes(*store, {old.key, 1, 1, old.version}, 9, {}), kChanged, at("a").url());
  }
}

TEST_P(Conformance, ACreateOnlyWriteNeverReplaces) {
  for (const size_t size : {size_t{3}, 9 * kMiB}) {
    const Location file = at(std::to_string(size));
    const std::string first = random_bytes(size, 1);
    put(file, first, {.overwrite = false});
    if (backend->preconditions) {
      EXPECT_FAILS(put(file, random_bytes(size, 2), {.overwrite = false}), kChanged, file.url());
    }
    EXPECT_TRUE(read_all(file) == first);
  }
}

TEST_P(Conformance, AStoppedJobIsCancelled) {
  put(at("a"), "x");
  std::stop_source stop;
  stop.request_stop();
  const IoContext io{stop.get_token()};
  EXPECT_FAILS(read_all(at("a"), io), kCancelled, "");
  EXPECT_FAILS(store->stat(at("a").key, io), kCancelled, "");
  EXPECT_FAILS(write_bytes(*store, at("a").key, bytes_of("y"), {}, io), kCancelled, "");
  EXPECT_EQ(read_all(at("a")), "x");
}

INSTANTIATE_TEST_SUITE_P(Stores, Conformance,
                         testing::Values(Kind{"local", start_local},
                                         Kind{"builtin_s3", start_builtin_s3},
                                         Kind{"builtin_gcs", start_builtin_gcs},
                                         Kind{"minio", start_minio},
                                         Kind{"gcs_emulator", start_gcs_emulator}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace headrace::test
