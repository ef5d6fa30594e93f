#include "tensor/formats/object_builder.h"

#include <gtest/gtest.h>

#include <cstring>
#include <numeric>

#include "base/random.h"
#include "store/block_source.h"
#include "wrapped_store.h"

namespace headrace {
namespace {

/// Pulls ranges of a source in a seeded order, some of them again, until it has every byte.
class ShuffledWriter final : public ObjectWriter {
 public:
  ShuffledWriter(uint64_t seed, std::string& object) : random_(seed), object_(object) {}

  void append(Bytes /*bytes*/, std::shared_ptr<const void> /*owner*/) override { ADD_FAILURE(); }
  ObjectInfo commit() override { return {}; }

  bool pull_from(BlockSource& source) override {
    object_.assign(source.size(), '?');
    const uint64_t part_bytes = 1 + random_.below(9000);
    std::vector<std::pair<uint64_t, uint64_t>> open;
    for (uint64_t begin = 0; begin < source.size(); begin += part_bytes) {
      open.insert(open.end(), 1 + random_.below(2),
                  {begin, std::min(begin + part_bytes, source.size())});
    }
    while (!open.empty()) {
      const auto part = open.begin() + static_cast<ptrdiff_t>(random_.below(open.size()));
      std::vector<Bytes> pieces;
      source.place(part->first, part->second - part->first, source.memory().first(kKiB), pieces);
      source.fill();
      for (const Bytes piece : pieces) {
        object_.replace(part->first, piece.size(), text_of(piece));
        part->first += piece.size();
      }
      if (part->first == part->second) open.erase(part);
    }
    return true;
  }

 private:
  Random random_;
  std::string& object_;
};

TEST(ObjectBuilder, BlocksPulledInAnyOrderGiveTheBytesAndTheirCrcs) {
  std::vector<int32_t> numbers(6000);
  std::iota(numbers.begin(), numbers.end(), 0);
  ObjectBuilder builder;
  std::string expected;
  const Shape shape = {3, 5, 290};
  for (const auto& [first, strides] : {std::pair<int64_t, Shape>(0, {1450, 290, 1}),
                                       {7, {1, 3, 15}},
                                       {5999, {-2000, 0, -2}},
                                       {3, {2000, 300, 1}}}) {
    std::string elements;
    for (int64_t i = 0; i < 3 * 5 * 290; ++i) {
      const int64_t at =
          first + i / 1450 * strides[0] + i / 290 % 5 * strides[1] + i % 290 * strides[2];
      elements.append(reinterpret_cast<const char*>(&numbers.at(at)), 4);
    }
    const auto crc = static_cast<uint32_t>(checksum_of(CrcKind::kCrc32, bytes_of(elements)).value);
    expected.append("odd").append(elements).append(reinterpret_cast<const char*>(&crc), 4);
    builder.add_bytes("odd");
    builder.add_crc(
        builder.add_tensor({"w", DType::kI32, shape, Box::whole(shape),
                            reinterpret_cast<const std::byte*>(&numbers[first]), strides}));
  }
  for (uint64_t seed = 0; seed < 20; ++seed) {
    std::string object;
    const auto store = std::make_shared<test::WrappedStore>([](auto, auto&) {});
    store->make_writer = [&] { return std::make_unique<ShuffledWriter>(seed, object); };
    builder.write({store, "key"}, {}, {.memory_budget = 16 * kKiB}, {});
    ASSERT_TRUE(object == expected) << "seed " << seed;
  }
}

}  // namespace
}  // namespace headrace
