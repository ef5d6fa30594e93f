#include "base/checksum.h"

#include <gtest/gtest.h>

#include <boost/crc.hpp>

#include "base/random.h"

namespace headrace {
namespace {

TEST(Checksum, GivesThePublishedCheckValues) {
  const Bytes digits = bytes_of("123456789");
  EXPECT_EQ(checksum_of(CrcKind::kCrc32, digits).value, 0xcbf43926);
  EXPECT_EQ(checksum_of(CrcKind::kCrc32c, digits).value, 0xe3069283);
  EXPECT_EQ(checksum_of(CrcKind::kCrc64Nvme, digits).value, 0xae8b14860a799888);
}

TEST(Checksum, Crc64AgreesWithBoostAtEveryLength) {
  std::string text;
  boost::crc_optimal<64, 0xad93d23594c93659, UINT64_MAX, UINT64_MAX, true, true> expected;
  for (uint64_t i = 0; i < 700; ++i) {
    ASSERT_EQ(checksum_of(CrcKind::kCrc64Nvme, bytes_of(text)).value, expected.checksum()) << i;
    text += static_cast<char>(mix(i));
    expected.process_byte(text.back());
  }
}

TEST(Checksum, PartsAddUpToTheWhole) {
  Random random(1);
  std::string text(70'000, '\0');
  for (char& c : text) c = static_cast<char>(random.next());
  for (const CrcKind kind : {CrcKind::kCrc32, CrcKind::kCrc32c, CrcKind::kCrc64Nvme}) {
    for (const size_t cut : {0, 1, 63, 4096, 69'999, 70'000}) {
      const Bytes rest = bytes_of(text).subspan(cut);
      Checksum added = checksum_of(kind, bytes_of(text).first(cut));
      Checksum appended = added;
      added.add(rest);
      appended.append(checksum_of(kind, rest).value, rest.size());
      EXPECT_EQ(added, checksum_of(kind, bytes_of(text)));
      EXPECT_EQ(appended, added);
    }
  }
}

}  // namespace
}  // namespace headrace
