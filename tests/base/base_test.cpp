#include <gtest/gtest.h>

#include <atomic>
#include <cstring>

#include "base/buffer.h"
#include "base/digest.h"
#include "base/file.h"
#include "base/parallel.h"
#include "base/request_log.h"
#include "base/text.h"
#include "base/units.h"
#include "support/errors.h"
#include "support/temp_dir.h"

namespace headrace {
namespace {

TEST(RequestLog, LeavesOutARequestThatBeganEarlier) {
  RequestLog log;
  const double earlier = monotonic_seconds() - 1;
  log.start();
  log.add({.start = earlier, .status = 503});
  log.add({.start = monotonic_seconds(), .status = 200});
  const std::vector<RequestRecord> records = log.take();
  ASSERT_EQ(records.size(), 1U);
  EXPECT_EQ(records[0].status, 200);
}

TEST(Units, SizesTakeBinaryAndDecimalUnits) {
  EXPECT_EQ(parse_bytes("4096"), 4096U);
  EXPECT_EQ(parse_bytes("8MiB"), 8 * kMiB);
  EXPECT_EQ(parse_bytes(" 1.5 gb "), 1'500'000'000U);
  for (const char* text : {"", "MiB", "-1", "1,5GB", "8 miles", "1e30", "nan"}) {
    EXPECT_FAILS(parse_bytes(text), kUsage, "is not a size");
  }
}

TEST(Units, DurationsDefaultToSeconds) {
  EXPECT_DOUBLE_EQ(parse_seconds("30ms"), 0.03);
  EXPECT_DOUBLE_EQ(parse_seconds("2"), 2);
  EXPECT_DOUBLE_EQ(parse_seconds("2 min"), 120);
}

TEST(Units, ADecimalCommaIsNotAThousandsSeparator) {
  EXPECT_EQ(parse_integer("1,000,000"), 1'000'000);
  EXPECT_EQ(parse_integer("5_000"), 5000);
  EXPECT_FAILS(parse_integer("1,5"), kUsage, "'1,5'");
  EXPECT_FAILS(parse_integer("1.000"), kUsage, "'1.000'");
}

TEST(Units, FiguresHaveThreeDigits) {
  EXPECT_EQ(format_bytes(992'006'144), "992 MB");
  EXPECT_EQ(format_bytes(999'900), "1.00 MB");
  EXPECT_EQ(format_seconds(0.4123), "412 ms");
  EXPECT_EQ(format_seconds(12.34), "12.3 s");
  EXPECT_EQ(format_count(1'234'567), "1,234,567");
}

TEST(Text, SuggestsACloseWordOrListsAll) {
  EXPECT_EQ(suggestion("shardng", {"ranks", "sharding"}), "did you mean 'sharding'?");
  EXPECT_EQ(suggestion("colour", {"ranks", "sharding"}), "choose from ranks, sharding");
}

TEST(Text, ControlCharactersAreEscaped) { EXPECT_EQ(printable("a\x1b[2Jé"), "a\\x1b[2Jé"); }

TEST(Buffer, IsAlignedAndWritableAtEverySize) {
  for (const size_t size : {size_t{0}, size_t{3}, 2 * kMiB, 5 * kMiB + 1}) {
    Buffer buffer;
    buffer = Buffer(size);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.data()) % 64, 0U);
    std::memset(buffer.data(), 1, size);
  }
  EXPECT_FAILS(Buffer(size_t{1} << 60), kUnavailable, "not enough memory");
}

TEST(Parallel, VisitsEachIndexAndPassesOnAFailure) {
  std::atomic<size_t> sum = 0;
  parallel_for(100, 4, [&](size_t i) { sum += i; });
  EXPECT_EQ(sum, 4950U);
  EXPECT_FAILS(parallel_for(9, 3, [](size_t) { fail(ErrorKind::kUsage, "no"); }), kUsage, "no");
}

TEST(File, RoundTripsAndRefusesAnOversizedFile) {
  const test::TempDir dir;
  write_file(dir / "a/b.txt", "hello");
  EXPECT_EQ(read_file(dir / "a/b.txt", 5), "hello");
  EXPECT_FAILS(read_file(dir / "a/b.txt", 4), kInvalidData, "limit");
  EXPECT_FAILS(read_file(dir / "none", 4), kNotFound, "none: cannot open");
}

TEST(Digest, MatchesThePublishedVector) {
  EXPECT_EQ(sha256_hex(bytes_of("abc")),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

}  // namespace
}  // namespace headrace
