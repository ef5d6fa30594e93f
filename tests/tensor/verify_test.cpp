#include <gmock/gmock.h>

#include "support/errors.h"
#include "tensor/load_support.h"
#include "tensor/verifier.h"

namespace headrace::test {
namespace {

enum class Guard { kRecord, kDescriptor, kCrc32, kCrc32c, kCrc64 };

/// Two tensors after a header, whose bytes are guarded in one of the ways that there are.
FakeCheckpoint guarded_checkpoint(Guard guard) {
  FakeCheckpoint checkpoint;
  checkpoint.format = guard <= Guard::kDescriptor ? Format::kDcp : Format::kSafetensors;
  checkpoint.grow(0, 100);
  for (const std::string name : {"a", "b"}) {
    checkpoint.add(name, DType::kF32, {64, 256});
    if (guard > Guard::kDescriptor) continue;
    StoredChunk& chunk = checkpoint.index.tensors[name].chunks[0];
    const uint64_t end = checkpoint.grow(0, 16);
    std::string& bytes = checkpoint.store->objects["0"];
    const Bytes data = bytes_of(bytes).subspan(chunk.offset, end - chunk.offset);
    const auto crc = static_cast<uint32_t>(checksum_of(CrcKind::kCrc32, data).value);
    const std::array<uint32_t, 2> descriptor{0x08074b50, crc};
    std::memcpy(&bytes[end], descriptor.data(), sizeof descriptor);
    chunk.record = {chunk.offset, data.size(), guard == Guard::kRecord ? crc : 0,
                    guard == Guard::kDescriptor};
  }
  if (guard > Guard::kDescriptor) {
    const auto kind =
        static_cast<CrcKind>(static_cast<int>(guard) - static_cast<int>(Guard::kCrc32));
    checkpoint.store->checksums["0"] = checksum_of(kind, bytes_of(checkpoint.store->objects["0"]));
  }
  return checkpoint;
}

void flip_a_bit_of(FakeCheckpoint& checkpoint, const std::string& name, uint64_t position) {
  checkpoint.store->objects["0"][checkpoint.index.tensors[name].chunks[0].offset + position] ^= 4;
}

TEST(Verify, NoticesAFlippedBitHoweverTheRanksDivideTheReads) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    FakeCheckpoint checkpoint = guarded_checkpoint(static_cast<Guard>(seed % 5));
    const int count = 1 << random.below(3);
    const int ranks_per_host = 1 + random.below(count);
    const size_t cut = random.below(3);
    const auto load = [&](bool verify) {
      std::deque<Rank> ranks;
      for (int rank = 0; rank < count; ++rank) {
        Box box = Box::whole({64, 256});
        if (cut < 2) box.origin[cut] = rank * (box.shape[cut] /= count);
        ranks.emplace_back(checkpoint);
        for (const char* name : {"a", "b"})
          ranks.back().want(name, box, random.below(2) == 0, true);
      }
      const LoadOptions options{.read_size = 5000 + random.below(100'000), .verify = verify};
      load_together(checkpoint, ranks, options, ranks_per_host, ranks_per_host < count);
      return ranks;
    };
    for (const Rank& rank : load(true)) ASSERT_FALSE(rank.error) << rank.error->what();
    flip_a_bit_of(checkpoint, seed % 2 == 0 ? "a" : "b", random.below(64 * 256 * 4));
    for (const Rank& rank : load(true)) {
      ASSERT_TRUE(rank.error);
      EXPECT_EQ(rank.error->kind(), ErrorKind::kInvalidData);
      EXPECT_THAT(rank.error->what(), testing::HasSubstr("memory://0: is damaged"));
    }
    for (const Rank& rank : load(false)) ASSERT_TRUE(!rank.error && rank.holds_its_slices());
  }
}

TEST(Verify, NamesTheTensorAndLeavesSoundOnesLoadable) {
  FakeCheckpoint checkpoint = guarded_checkpoint(Guard::kDescriptor);
  flip_a_bit_of(checkpoint, "b", 7);
  Rank rank(checkpoint);
  rank.want("a", Box::whole({64, 256}));
  EXPECT_EQ(load_tensors(checkpoint, rank.targets, {}, {}, {}).num_reads, 1);
  rank.want("b", Box::whole({64, 256}));
  EXPECT_FAILS(load_tensors(checkpoint, rank.targets, {}, {}, {}), kInvalidData, "tensor 'b'");
}

TEST(Verify, CarriesOverLoadsAndReadsWhatTheyLeftOut) {
  for (const Guard guard : {Guard::kRecord, Guard::kDescriptor, Guard::kCrc32c}) {
    for (const int damaged_row : {-1, 3, 20, 63}) {
      FakeCheckpoint checkpoint = guarded_checkpoint(guard);
      if (damaged_row >= 0) flip_a_bit_of(checkpoint, "a", damaged_row * 1024);
      Verifier verifier(checkpoint);
      verifier.ask_store(0, {});
      for (const int64_t row : {30, 0, 5}) {
        Rank rank(checkpoint);
        rank.want("a", {{row, 0}, {10, 256}});
        load_tensors(checkpoint, rank.targets, {}, {}, {}, {.verifier = &verifier});
      }
      if (damaged_row < 0) {
        EXPECT_NO_THROW(verifier.check_all({}));
      } else {
        EXPECT_FAILS(verifier.check_all({}), kInvalidData, "is damaged");
      }
    }
  }
}

}  // namespace
}  // namespace headrace::test
