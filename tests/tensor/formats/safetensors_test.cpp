#include "tensor/formats/safetensors.h"

#include <gmock/gmock.h>

#include "support/errors.h"
#include "tensor/formats/limits.h"
#include "tensor/formats/little_endian.h"

namespace headrace {
namespace {

using testing::ElementsAre;

Checkpoint parse(const std::string& json, uint64_t data_bytes) {
  std::string head;
  append_little_endian<uint64_t>(head, json.size());
  head += json;
  return parse_safetensors(head, head.size() + data_bytes);
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":{}}})", name, dtype, shape,
                     offsets);
}

std::string one(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return '{' + entry("w", dtype, shape, offsets) + '}';
}

std::string two(const std::string& first_offsets, const std::string& second_offsets,
                const std::string& second_name = "b") {
  return '{' + entry("a", "U8", "[4]", first_offsets) + ',' +
         entry(second_name, "U8", "[4]", second_offsets) + '}';
}

TEST(Safetensors, ReadsBackEveryDtypeThatItWrites) {
  std::vector<SafetensorsEntry> entries;
  uint64_t data_bytes = 0;
  for (int i = 0; i <= static_cast<int>(DType::kC128); ++i) {
    const auto dtype = static_cast<DType>(i);
    if (safetensors_name_of(dtype).empty()) continue;
    entries.push_back({fmt::format("é \"{}\"", name_of(dtype)), dtype, {3, 4}});
    data_bytes += byte_count(dtype, {3, 4});
  }
  const std::string header = encode_safetensors_header(entries, {{"step", "7"}});
  const Checkpoint file = parse_safetensors(header, header.size() + data_bytes);

  EXPECT_EQ(header.size() % 8, 0);
  EXPECT_EQ(file.metadata, (std::map<std::string, std::string>{{"format", "pt"}, {"step", "7"}}));
  ASSERT_EQ(file.index.tensors.size(), 22);
  uint64_t offset = header.size();
  for (const SafetensorsEntry& written : entries) {
    const TensorInfo& tensor = file.index.tensors.at(written.name);
    EXPECT_EQ(tensor.dtype, written.dtype);
    EXPECT_EQ(tensor.chunks.at(0).offset, offset);
    EXPECT_THAT(tensor.chunks.at(0).strides, ElementsAre(4, 1));
    offset += byte_count(tensor.dtype, tensor.shape);
  }
}

TEST(Safetensors, AcceptsWhatTheReferenceReaderAccepts) {
  EXPECT_TRUE(parse("{}", 0).index.tensors.empty());
  EXPECT_TRUE(parse(" \n{\"__metadata__\":null}\t ", 0).metadata.empty());
  EXPECT_EQ(parse(two("[4,8]", "[0,4]"), 8).index.tensors.size(), 2);
  EXPECT_EQ(parse(one("F32", "[]", "[0,4]"), 4).index.tensors.at("w").chunks.size(), 1);
  const std::string extra =
      R"({"w":{"note":{"shape":[-1]},"dtype":"U8","shape":[1],"data_offsets":[0,1]}})";
  EXPECT_THAT(parse(extra, 1).index.tensors.at("w").shape, ElementsAre(1));
}

TEST(Safetensors, AnEmptyTensorKeepsItsShapeAndHasNoChunk) {
  const TensorInfo tensor = parse(one("F32", "[0,4]", "[0,0]"), 0).index.tensors.at("w");
  EXPECT_THAT(tensor.shape, ElementsAre(0, 4));
  EXPECT_TRUE(tensor.chunks.empty());
}

TEST(Safetensors, RefusesEachBrokenRule) {
  struct Case {
    std::string json;
    uint64_t data_bytes;
    const char* message;
  };
  const std::vector<Case> cases = {
      {"", 0, "invalid JSON"},
      {"{", 0, "invalid JSON"},
      {"{} x", 0, "invalid JSON"},
      {"{\"\xff\":1}", 0, "invalid JSON"},
      {std::string("{}\0\0", 4), 0, "a NUL at byte 2"},
      {"\xEF\xBB\xBF{}", 0, "byte-order mark"},
      {"[]", 0, "not a JSON object"},
      {R"({"__metadata__":{"a":1}})", 0, "must map strings to strings"},
      {R"({"__metadata__":{"a":{"b":"c"}}})", 0, "must map strings to strings"},
      {R"({"__metadata__":["a"]})", 0, "must map strings to strings"},
      {R"({"w":3})", 0, "'w' is not described by an object"},
      {R"({"w":{"dtype":"U8","shape":[]}})", 1, "needs a dtype, a shape and data_offsets"},
      {R"({"w":{"dtype":"U8","dtype":"I8"}})", 1, "dtype twice"},
      {R"({"w":{"shape":[1],"shape":[1]}})", 1, "shape twice"},
      {R"({"w":{"x":)" + std::string(limits::kDepth, '['), 0, "nested past the limit"},
      {one("F24", "[1]", "[0,3]"), 3, "unknown dtype 'F24'"},
      {one("U8", "[-1]", "[0,1]"), 1, "shape that is not a list of whole numbers"},
      {one("U8", "[1.0]", "[0,1]"), 1, "shape that is not a list"},
      {one("U8", "[[1]]", "[0,1]"), 1, "shape that is not a list"},
      {one("U8", "1", "[0,1]"), 1, "shape that is not a list"},
      {one("U8", "[9223372036854775808]", "[0,1]"), 1, "shape that is not a list"},
      {one("U8", format_shape(Shape(65, 1)), "[0,1]"), 1, "limit of 64"},
      {one("U8", "[4294967296,4294967296]", "[0,0]"), 0, "too large"},
      {one("F64", "[2305843009213693952]", "[0,0]"), 0, "too large"},
      {one("F4", "[3]", "[0,2]"), 2, "ends inside a byte"},
      {one("U8", "[1]", "[0]"), 1, "is not a range"},
      {one("U8", "[1]", "[1,0]"), 1, "is not a range"},
      {one("F32", "[2]", "[0,4]"), 4, "takes 8 bytes, but data_offsets [0, 4] holds 4"},
      {one("U8", "[4]", "[1,5]"), 5, "leaving a gap"},
      {two("[0,4]", "[5,9]"), 9, "'b' starts at 5, leaving a gap"},
      {two("[0,4]", "[3,7]"), 7, "'b' starts at 3, overlapping"},
      {two("[0,4]", "[4,8]", "a"), 8, "'a' twice"},
      {two("[0,4]", "[4,8]"), 7, "it is cut off"},
      {two("[0,4]", "[4,8]"), 9, "something was appended"},
  };
  for (const Case& broken : cases) {
    SCOPED_TRACE(broken.json);
    EXPECT_FAILS(parse(broken.json, broken.data_bytes), kInvalidData, broken.message);
  }
}

TEST(Safetensors, ChecksTheHeaderLengthBeforeReadingIt) {
  std::string head;
  append_little_endian<uint64_t>(head, limits::kJsonBytes + 1);
  EXPECT_FAILS(safetensors_data_offset(head, kGiB), kInvalidData, "past the limit of 100 MB");
  head.clear();
  append_little_endian<uint64_t>(head, 100);
  EXPECT_FAILS(safetensors_data_offset(head, 107), kInvalidData, "header alone takes 108");
  EXPECT_FAILS(safetensors_data_offset("abc", 3), kInvalidData, "only 3 bytes");
}

TEST(Safetensors, RefusesToWriteWhatCannotBeReadBack) {
  EXPECT_FAILS(encode_safetensors_header({{"w", DType::kC128, {1}}}), kUsage, "safetensors lacks");
  EXPECT_FAILS(encode_safetensors_header({{"w"}, {"w"}}), kUsage, "'w' is taken");
  EXPECT_FAILS(encode_safetensors_header({{"__metadata__"}}), kUsage, "is taken");
}

TEST(ShardIndex, NeedsAMapFromTensorsToFiles) {
  EXPECT_EQ(parse_shard_index(R"({"metadata":{"n":[1]},"weight_map":{"w":"a"}})").at("w"), "a");
  EXPECT_FAILS(parse_shard_index("{}"), kInvalidData, "no weight_map");
  EXPECT_FAILS(parse_shard_index(R"({"weight_map":{"w":1}})"), kInvalidData, "to a file name");
  EXPECT_FAILS(parse_shard_index(R"({"weight_map":{"w":"a","w":"b"}})"), kInvalidData, "twice");
}

}  // namespace
}  // namespace headrace
