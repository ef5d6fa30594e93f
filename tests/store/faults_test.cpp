// The client against the built-in store's faults, and the rules by which it reacts to them.

#include <filesystem>

#include "base/parallel.h"
#include "base/text.h"
#include "base/units.h"
#include "serve/server.h"
#include "store/remote/traffic.h"
#include "support.h"
#include "support/temp_dir.h"

namespace headrace::test {
namespace {

using remote::Traffic;

struct FaultyStore {
  FaultyStore(const std::string& scheme, std::string faults, StorageOptions options = {})
      : settings{.directory = folder.path(), .faults = std::move(faults)} {
    std::filesystem::create_directory(folder / "bucket");
    restart();
    root = open_location(
        scheme + "://bucket",
        options_for(fmt::format("http://127.0.0.1:{}", settings.port), std::move(options)));
  }

  /// Drops every connection and unfinished upload.
  void restart() {
    // No other run's store may take the port meanwhile.
    static std::mutex ports;
    const std::lock_guard lock(ports);
    settings.port = server.emplace(settings).ports()[0];
  }

  /// Restarts the store each time that it has seen the next of these numbers of requests.
  std::jthread restart_after(std::vector<uint64_t> counts) {
    return std::jthread([this, counts = std::move(counts)](const std::stop_token& stop) {
      for (const uint64_t count : counts) {
        while (server->meters()[0].requests < count) {
          if (stop.stop_requested()) return;
          sleep_for(0.001, {});
        }
        restart();
      }
    });
  }

  /// What is on the server's disk, where unfinished uploads show too.
  std::vector<std::string> files() const {
    std::vector<std::string> names;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder.path())) {
      if (entry.is_regular_file()) names.push_back(entry.path().filename());
    }
    std::ranges::sort(names);
    return names;
  }

  TempDir folder;
  serve::ServerOptions settings;
  std::optional<serve::Server> server;
  Location root;
};

/// Writes, abandons, lists, reads and removes objects, as the seed says. Returns how many requests
/// were sent again.
uint64_t exercise(const FaultyStore& faulty, uint64_t seed, bool in_parts) {
  static const std::string pool = random_bytes(10 * kMiB);
  Store& store = *faulty.root.store;
  IoCounters counters;
  const IoContext io{{}, &counters};
  Random random(seed);

  std::vector<std::string> keys{"a", "b", "c", "d", "e", "f"};
  std::vector<std::string_view> contents;
  std::vector<WriteOptions> options;
  for (const std::string& key : keys) {
    const uint64_t size = random.below(256 * kKiB) + (in_parts && key == "a" ? 8 * kMiB + 1 : 1);
    contents.push_back(std::string_view(pool).substr(random.below(kMiB), size));
    options.push_back({.overwrite = random.below(2) == 0});
  }
  const size_t memory = random.below(2) * (64 * kKiB + random.below(2 * kMiB));
  parallel_for(keys.size(), keys.size(), [&](size_t i) {
    const Location file = faulty.root.child(keys[i]);
    if (options[i].overwrite) put(file, "an older object");
    if (memory > 0) {
      put_blocks(file, contents[i], options[i], memory, io);
    } else {
      write_bytes(store, keys[i], bytes_of(contents[i]), options[i], io);
    }
  });
  if (in_parts) store.write("abandoned", options[1], io)->append(bytes_of(pool), nullptr);
  store.remove(keys.back(), io);
  keys.pop_back();

  const std::vector<ObjectInfo> listed = list_all(store, {}, io).objects;
  EXPECT_EQ(listed.size(), keys.size());
  EXPECT_EQ(store.stat("a", io).value().version, listed.at(0).version);
  std::vector<ReadRequest> reads;
  std::vector<std::string_view> expected;
  for (size_t i = 0; i < keys.size(); ++i) {
    reads.push_back({keys[i]});
    expected.push_back(contents[i]);
    for (int n = 0; n < 4; ++n) {
      const uint64_t offset = random.below(contents[i].size());
      const uint64_t length = 1 + random.below(128 * kKiB);
      reads.push_back({keys[i], offset, length, listed.at(i).version});
      expected.push_back(contents[i].substr(offset, length));
    }
  }
  const std::vector<ReadResult> results = read_many(store, reads, kGiB, io);
  for (size_t i = 0; i < reads.size(); ++i) {
    EXPECT_TRUE(results[i].bytes == expected[i]) << reads[i].key << " from " << reads[i].offset;
  }

  // The server keeps an aborted upload's file until it has noticed that its connections are closed.
  const double deadline = monotonic_seconds() + 20;
  while (faulty.files() != keys && monotonic_seconds() < deadline) sleep_for(0.005, {});
  EXPECT_EQ(faulty.files(), keys);
  return counters.retries + counters.hedges;
}

TEST(Faults, EachPassingKindLeavesTheRightBytes) {
  const std::vector<std::string> kinds{"throttle=15%",     "error=15%",       "reset=15%",
                                       "cut=15%",          "stall=15%:150ms", "drip=15%:150ms",
                                       "error-in-200=30%", "short-page=80%",  "expired=5%",
                                       "ignore-range=50%", "flip-up=15%"};
  parallel_for(2 * kinds.size(), 10, [&](size_t i) {
    const std::string& kind = kinds[i / 2];
    SCOPED_TRACE(kind);
    EXPECT_NO_THROW(exercise({i % 2 == 0 ? "s3" : "gs", kind}, i,
                             kind.starts_with("error") || kind.starts_with("flip")));
  });
}

TEST(Faults, OneThatNeverPassesIsAnErrorThatNamesTheObject) {
  const std::vector<std::tuple<std::string, ErrorKind>> cases{
      {"throttle=100%", ErrorKind::kUnavailable},    {"error=100%", ErrorKind::kUnavailable},
      {"reset=100%", ErrorKind::kUnavailable},       {"stall=100%:1h", ErrorKind::kUnavailable},
      {"drip=100%:1h", ErrorKind::kUnavailable},     {"replace=100%", ErrorKind::kChanged},
      {"expired=100%", ErrorKind::kPermissionDenied}};
  parallel_for(2 * cases.size(), 2 * cases.size(), [&](size_t i) {
    const auto& [faults, kind] = cases[i / 2];
    const FaultyStore faulty(i % 2 == 0 ? "s3" : "gs", faults,
                             {{"timeout", kind == ErrorKind::kUnavailable ? "300ms" : "60s"}});
    const Location file = faulty.root.child("a");
    put(open_location(faulty.folder / "bucket/a"), random_bytes(kMiB));
    // Each attempt at a late stall gains a little, so the reads are many.
    EXPECT_TRUE(fails_with(kind, file.url(), [&] {
      const std::string version = file.store->stat(file.key, {}).value().version;
      read_many(*file.store, {50, {file.key, 0, {}, version}}, kMiB, {});
    })) << faults;
  });
}

TEST(Faults, ACreateOnlyWriteSurvivesALostReplyOnAReusedConnection) {
  for (const char* scheme : {"s3", "gs"}) {
    const FaultyStore faulty(scheme, "reset=25%");
    for (int i = 0; i < 20; ++i) {
      EXPECT_NO_THROW(put(faulty.root.child(std::to_string(i)), "x", {.overwrite = false}));
    }
  }
}

TEST(Faults, AnUploadThatIsAlwaysDamagedIsAnErrorAndLeavesTheOldObject) {
  for (const char* scheme : {"s3", "gs"}) {
    const FaultyStore faulty(scheme, "flip-up=100%");
    put(open_location(faulty.folder / "bucket/a"), "old");
    EXPECT_THAT([&] { put(faulty.root.child("a"), random_bytes(64 * kKiB)); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("damaged")));
    EXPECT_EQ(read_all(faulty.root.child("a")), "old");
  }
}

/// Reads whole objects, which are the reads that a store's checksum covers, while bits flip.
void read_through_flips(const std::string& scheme, uint64_t seed) {
  const FaultyStore faulty(scheme, fmt::format("flip-down=30%,seed={}", seed));
  const std::string bytes = random_bytes(1 + Random(seed).below(256 * kKiB), seed);
  const ObjectInfo object = put(faulty.root.child("a"), bytes);
  for (const std::string& version : {object.version, std::string()}) {
    try {
      EXPECT_TRUE(read_bytes(*faulty.root.store, {"a", 0, {}, version}, kGiB, {}).bytes == bytes);
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("checksum"));
    }
  }
}

// `make check-all` sets the variable.
TEST(Faults, SoakLeavesNoWrongByteAndNoUpload) {
  const size_t runs = parse_integer(environment_variable("HEADRACE_SOAK_RUNS").value_or("16"));
  std::atomic<uint64_t> repeats = 0;
  parallel_for(runs, 8, [&](size_t seed) {
    const std::string scheme = seed % 2 == 0 ? "s3" : "gs";
    const std::string faults = fmt::format("mixed=10%,flip-up=3%,seed={}", seed);
    SCOPED_TRACE(faults);
    FaultyStore faulty(scheme, faults);
    Random random(mix(seed));
    std::vector<uint64_t> restarts(random.below(3));
    for (uint64_t& requests : restarts) requests = 1 + random.below(25);
    const std::jthread restarter = faulty.restart_after(restarts);
    EXPECT_NO_THROW(repeats += exercise(faulty, seed, seed % 4 < 2));
    EXPECT_NO_THROW(read_through_flips(scheme, seed));
  });
  EXPECT_GT(repeats, runs);
}

/// Takes every free slot, up to 100, and gives them back.
int free_slots(Traffic& traffic) {
  int taken = 0;
  while (taken < 100 && traffic.try_enter()) ++taken;
  for (int i = 0; i < taken; ++i) traffic.leave();
  return taken;
}

TEST(Traffic, ThrottlingLowersConcurrencyOncePerRoundAndSuccessRaisesIt) {
  Traffic traffic;
  for (int i = 0; i < 51; ++i) ASSERT_TRUE(traffic.try_enter());
  for (int i = 0; i < 51; ++i) {
    traffic.on_throttled(/*sent_at=*/1, /*now=*/2);
    traffic.leave();
  }
  EXPECT_EQ(free_slots(traffic), 35);
  for (int i = 0; i < 100; ++i) traffic.on_success(3);
  EXPECT_EQ(free_slots(traffic), 45);
}

TEST(Traffic, OfManyOverdueRequestsOnlyOvertakenOnesAreHedgedWithinTheBudget) {
  constexpr auto kWait = Traffic::Wait::kFirstByte;
  Traffic traffic;
  traffic.on_progress(kWait, 0.01, /*sent_at=*/9, /*now=*/11);
  for (int i = 0; i < 100; ++i) {
    traffic.take_hedge(kWait, 1, /*since=*/10, /*now=*/11);
    traffic.on_success(11);
  }
  EXPECT_FALSE(traffic.take_hedge(kWait, 1, /*since=*/10, /*now=*/11));
  traffic.on_progress(kWait, 0.01, /*sent_at=*/10.9, /*now=*/11);
  EXPECT_FALSE(traffic.take_hedge(kWait, 0.015, 10, 11));
  int hedges = 0;
  for (int i = 0; i < 1000; ++i) {
    hedges += traffic.take_hedge(kWait, 1, 10, 11) ? 1 : 0;
    traffic.on_success(11);
  }
  EXPECT_THAT(hedges, testing::AllOf(testing::Ge(50), testing::Le(70)));
}

TEST(Traffic, ALoneOverdueRequestIsHedgedWithoutBeingOvertaken) {
  constexpr auto kWait = Traffic::Wait::kFirstByte;
  Traffic traffic;
  traffic.on_progress(kWait, 0.01, /*sent_at=*/9, /*now=*/11);
  EXPECT_TRUE(traffic.take_hedge(kWait, 1, /*since=*/10, /*now=*/11));
}

}  // namespace
}  // namespace headrace::test
