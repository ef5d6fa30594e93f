// What the index says about the CRCs of torch.save records.
#include <gmock/gmock.h>

#include "base/checksum.h"
#include "base/file.h"
#include "support/errors.h"
#include "support/temp_dir.h"
#include "tensor/formats/little_endian.h"
#include "tensor/formats/zip_layout.h"
#include "tensor/save.h"

namespace headrace {
namespace {

class Records : public testing::TestWithParam<std::tuple<Format, int64_t>> {
 protected:
  void SetUp() override {
    const auto [format, size] = GetParam();
    elements_.assign(size, 'w');
    State state{.values = {{"note", Value::of_string("a plain value")}}};
    state.tensors.push_back(
        {"w", DType::kU8, {size}, Box::whole({size}), bytes_of(elements_).data()});
    save_checkpoint(location_, format, state, {.sync = false}, {});
  }

  Checkpoint open_and_locate() {
    Checkpoint checkpoint = open_checkpoint(location_, {});
    const std::pair chunk(checkpoint.index.tensors.at("w").chunks.data(), DType::kU8);
    locate_chunks(checkpoint, {&chunk, 1}, {});
    return checkpoint;
  }

  std::string data_path() { return "/" + open_checkpoint(location_, {}).index.objects.at(0).key; }

  void flip(std::string_view text) {
    const std::string path = data_path();
    std::string bytes = read_file(path, kMiB);
    bytes.at(bytes.find(text)) ^= 1;
    write_file(path, bytes);
  }

  test::TempDir dir_;
  Location location_ = open_location(dir_ / "state");
  std::string elements_;
};

TEST_P(Records, AChunkKnowsItsRecordAndWhereItsCrcIs) {
  const ChunkRecord record = open_and_locate().index.tensors.at("w").chunks.at(0).record;
  const std::string file = read_file(data_path(), kMiB);
  EXPECT_EQ(file.substr(record.offset, record.size), elements_);
  const std::string_view after = std::string_view(file).substr(record.offset + record.size);
  EXPECT_TRUE(after.starts_with(zip::kDescriptorSignature));
  EXPECT_EQ(record.crc_follows ? read_little_endian<uint32_t>(after, 4) : record.crc,
            checksum_of(CrcKind::kCrc32, bytes_of(elements_)).value);
}

TEST_P(Records, AFlippedBitInAPlainValueIsNoticed) {
  flip("a plain value");
  const std::string name = "note";
  EXPECT_FAILS(read_values(open_checkpoint(location_, {}), {&name, 1}, {}), kInvalidData, "CRC");
}

TEST_P(Records, AFlippedBitInATensorsPickleIsNoticed) {
  flip("cpu");
  EXPECT_FAILS(open_and_locate(), kInvalidData, "CRC");
}

INSTANTIATE_TEST_SUITE_P(Formats, Records,
                         testing::Combine(testing::Values(Format::kTorchSave, Format::kDcp),
                                          testing::Values(5, 100'000)));

}  // namespace
}  // namespace headrace
