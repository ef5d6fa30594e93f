#include <gmock/gmock.h>

#include <filesystem>

#include "base/file.h"
#include "support/errors.h"
#include "support/temp_dir.h"
#include "tensor/checkpoint.h"
#include "tensor/formats/safetensors.h"
#include "wrapped_store.h"

namespace headrace {
namespace {

using testing::ElementsAre;

class Open : public testing::Test {
 protected:
  void add_file(const std::string& file, const std::vector<std::string>& tensors) {
    std::vector<SafetensorsEntry> entries;
    entries.reserve(tensors.size());
    for (const std::string& name : tensors) entries.push_back({name, DType::kU8, {2}});
    write_file(dir_ / file,
               encode_safetensors_header(entries) + std::string(2 * tensors.size(), 'x'));
  }

  void add_index(const std::string& file_of_a, const std::string& file_of_b) {
    write_file(dir_ / "model.safetensors.index.json",
               fmt::format(R"({{"weight_map":{{"a":"{}","b":"{}"}}}})", file_of_a, file_of_b));
  }

  void add_sharded_model() {
    add_file(kFirst, {"a"});
    add_file(kSecond, {"b"});
    add_index(kFirst, kSecond);
  }

  /// Each tensor as "name@file".
  std::vector<std::string> open(const Location& location, std::string_view variant = "") {
    const Checkpoint checkpoint = open_checkpoint(location, {.counters = &counters_}, variant);
    std::vector<std::string> found;
    for (const auto& [name, tensor] : checkpoint.index.tensors) {
      const std::string& key = checkpoint.index.objects.at(tensor.chunks.at(0).object).key;
      found.push_back(name + '@' + key.substr(dir_.path().size() + 1));
    }
    return found;
  }
  std::vector<std::string> open(const std::string& name = "") {
    return open(open_location(dir_ / name));
  }

  Location without_listing(ErrorKind kind) const {
    return test::WrappedStore::at(dir_.path(), [kind](std::string_view operation, auto& /*key*/) {
      if (operation == "list") fail(kind, "cannot list");
    });
  }

  const std::string kFirst = "model-00001-of-00002.safetensors";
  const std::string kSecond = "model-00002-of-00002.safetensors";
  test::TempDir dir_;
  IoCounters counters_;
};

TEST_F(Open, FollowsTheIndexAndNeverRequestsOtherFiles) {
  add_sharded_model();
  add_file("consolidated.safetensors", {"other"});
  EXPECT_THAT(open(), ElementsAre("a@" + kFirst, "b@" + kSecond));
  EXPECT_EQ(counters_.requests, 4);  // The listing, the index and two headers.
  EXPECT_EQ(open("model.safetensors.index.json"), open());
  EXPECT_EQ(open_checkpoint(open_location(dir_.path()), {}).files.size(), 3);
}

TEST_F(Open, WithoutAnIndexPrefersTheUsualNameAndElseTakesEveryFile) {
  add_file("x.safetensors", {"a"});
  add_file("y.SafeTensors", {"b"});
  write_file(dir_ / "._x.safetensors", "left by macOS");
  write_file(dir_ / "pytorch_model.bin", "chosen first");
  EXPECT_FAILS(open(), kInvalidData, "pytorch_model.bin: ");
  std::filesystem::remove(dir_ / "pytorch_model.bin");
  EXPECT_THAT(open(), ElementsAre("a@x.safetensors", "b@y.SafeTensors"));
  add_file("model.safetensors", {"c"});
  EXPECT_THAT(open(), ElementsAre("c@model.safetensors"));
}

TEST_F(Open, TakesAFileOfAnyNameAndAFolderOfAnyName) {
  add_file("weights", {"a"});
  add_file("run.pt/model.safetensors", {"b"});
  EXPECT_THAT(open("weights"), ElementsAre("a@weights"));
  EXPECT_THAT(open("run.pt"), ElementsAre("b@run.pt/model.safetensors"));
}

TEST_F(Open, ReadsTheRestOfALongHeader) {
  add_file("model.safetensors", {std::string(100'000, 'n')});
  EXPECT_EQ(open().size(), 1);
}

TEST_F(Open, TheIndexDecidesBetweenCopiesOfATensor) {
  add_file("x.safetensors", {"a", "b"});
  add_file("sub/y.safetensors", {"a", "b"});
  add_index("sub/y.safetensors", "x.safetensors");
  EXPECT_THAT(open(), ElementsAre("a@sub/y.safetensors", "b@x.safetensors"));
}

TEST_F(Open, RefusesCopiesOfATensorWithoutAnIndex) {
  add_file("x.safetensors", {"a"});
  add_file("y.safetensors", {"a"});
  EXPECT_FAILS(open(), kInvalidData, "y.safetensors: 'a' is also in another file");
}

TEST_F(Open, NamesTheShardThatIsMissingCutOffOrWrong) {
  add_file(kFirst, {"a"});
  EXPECT_FAILS(open(), kNotFound, kSecond + ": this shard is missing");
  add_index(kFirst, kSecond);
  EXPECT_FAILS(open(), kNotFound, kSecond + ": this file is missing");
  write_file(dir_ / kSecond, encode_safetensors_header({{"b", DType::kU8, {2}}}) + "x");
  EXPECT_FAILS(open(), kInvalidData, kSecond + ": the file has");
}

TEST_F(Open, GivesWhatTheShardsHoldWhereTheIndexIsWrong) {
  add_sharded_model();
  add_index(kSecond, "./" + kFirst);
  EXPECT_THAT(open(), ElementsAre("a@" + kFirst, "b@" + kSecond));
  add_file(kSecond, {"c"});
  EXPECT_THAT(open(), ElementsAre("a@" + kFirst, "c@" + kSecond));
}

TEST_F(Open, AStaleIndexHidesNoWeightsAndYieldsToNoSideFile) {
  add_index("model-00001-of-00009.safetensors", "model-00002-of-00009.safetensors");
  add_file("adapter_model.safetensors", {"lora"});
  EXPECT_FAILS(open(), kNotFound, "model-00001-of-00009.safetensors: this file is missing");
  add_file("renamed.safetensors", {"a", "b"});
  EXPECT_THAT(open(), testing::Contains("a@renamed.safetensors"));
  add_file(kFirst, {"a"});
  add_file(kSecond, {"b"});
  add_file("consolidated.safetensors", {"other"});
  add_file("model-00007-of-00007.safetensors", {"a"});
  EXPECT_THAT(open(), ElementsAre("a@" + kFirst, "b@" + kSecond));
}

TEST_F(Open, SideFilesHideNothing) {
  add_file("weights.bin", {"a"});
  for (const char* name : {"training_args.bin", "optimizer.pt", "rng_state_0.pth", ".metadata",
                           "adapter_model.safetensors", "flax_model.msgpack.index.json"}) {
    write_file(dir_ / name, "never read");
  }
  write_file(dir_ / "search.index.json", "{}");
  write_file(dir_ / "config.json", "{\"transformers_weights\": ");
  EXPECT_THAT(open(), ElementsAre("a@weights.bin"));
}

TEST_F(Open, DiffusersPrefersItsIndex) {
  add_file("diffusion_pytorch_model.safetensors", {"old"});
  add_file("diffusion_pytorch_model-00001-of-00001.safetensors", {"a"});
  write_file(dir_ / "diffusion_pytorch_model.safetensors.index.json",
             R"({"weight_map":{"a":"diffusion_pytorch_model-00001-of-00001.safetensors"}})");
  EXPECT_THAT(open(), ElementsAre("a@diffusion_pytorch_model-00001-of-00001.safetensors"));
  std::filesystem::remove(dir_ / "diffusion_pytorch_model-00001-of-00001.safetensors");
  EXPECT_THAT(open(), ElementsAre("old@diffusion_pytorch_model.safetensors"));
}

TEST_F(Open, AVariantIsFoundUnderEverySpelling) {
  const std::vector<std::pair<std::string, std::string>> spellings = {
      {"model.safetensors.index.fp16.json", "model.fp16-00001-of-00001.safetensors"},
      {"model.safetensors.fp16.index.json", "model-00001-of-00001.fp16.safetensors"},
      {"", "model.fp16.safetensors"},
      {"", "model.fp16-00001-of-00001.safetensors"}};
  int count = 0;
  for (const std::string stem : {"model", "diffusion_pytorch_model", "llama-3.1"}) {
    for (const auto& [index, shard] : spellings) {
      const std::string folder = std::to_string(++count) + '/';
      const std::string file = stem + shard.substr(5);
      add_file(folder + file, {"a"});
      if (!index.empty()) {
        write_file(dir_ / (folder + stem + index.substr(5)),
                   fmt::format(R"({{"weight_map":{{"a":"{}"}}}})", file));
      }
      const Location location = open_location(dir_ / folder);
      const std::string half = fmt::format("a@{}{}", folder, file);
      const std::string plain = folder + stem + ".safetensors";
      EXPECT_THAT(open(location), ElementsAre(half));
      add_file(plain, {"a"});
      EXPECT_THAT(open(location), ElementsAre("a@" + plain));
      EXPECT_THAT(open(location, "fp16"), ElementsAre(half));
      EXPECT_FAILS(open(location, "fp1"), kNotFound, "no weights of the variant 'fp1'");
      EXPECT_FAILS(open(open_location(dir_ / plain), "fp16"), kUsage, "not of the variant");
    }
  }
}

TEST_F(Open, AFileThatIsOnlyNamedLikeAVariantStillBelongs) {
  add_file("lora.safetensors", {"a"});
  add_file("lora.text.safetensors", {"b"});
  EXPECT_THAT(open(), ElementsAre("a@lora.safetensors", "b@lora.text.safetensors"));
}

TEST_F(Open, TakesAnIndexOfAnyName) {
  add_file("x.safetensors", {"a"});
  add_file("y.safetensors", {"a"});
  for (const char* name : {"shards", "shards.json", "weights.index.json"}) {
    write_file(dir_ / name, "\xEF\xBB\xBF\n{\"weight_map\":{\"a\":\"y.safetensors\"}}");
    EXPECT_THAT(open(name), ElementsAre("a@y.safetensors"));
  }
  EXPECT_THAT(open(), ElementsAre("a@y.safetensors"));
  write_file(dir_ / "config.json", "{}");
  EXPECT_FAILS(open("config.json"), kInvalidData, "not an index of shards");
}

TEST_F(Open, JoinsThePiecesThatRanksSaved) {
  const auto add_rank = [&](int rank, const std::string& offsets) {
    const std::string info = fmt::format(R"({{"a":{{"saved_offsets":{}}}}})", offsets);
    write_file(
        dir_ / fmt::format("shard-0000{}-model-00001-of-00002.safetensors", rank),
        encode_safetensors_header({{"a", DType::kU8, {2}}}, {{"DCP_SHARDING_INFO", info}}) + "xx");
  };
  add_rank(2, "[2]");
  EXPECT_FAILS(open(), kInvalidData, "must hold the files of every rank");
  add_rank(1, "[0]");
  const Checkpoint whole = open_checkpoint(open_location(dir_.path()), {});
  EXPECT_EQ(whole.index.tensors.at("a").shape, Shape{4});
  EXPECT_FALSE(whole.metadata.contains("DCP_SHARDING_INFO"));
  for (const char* offsets : {"[1]", "[2]", "[-1]", "[4,0]", "4", "[9223372036854775807]", "["}) {
    add_rank(3, offsets);
    EXPECT_FAILS(open(), kInvalidData, dir_.path());
  }
}

TEST_F(Open, AnIndexCannotLeaveItsFolder) {
  add_file("x.safetensors", {"a"});
  for (const std::string& path : {std::string("../x.safetensors"), dir_ / "x.safetensors",
                                  std::string("a/../../x"), std::string(R"(x\u0000y)")}) {
    add_index("x.safetensors", path);
    EXPECT_FAILS(open(), kInvalidData, "not a plain path inside its folder");
  }
}

TEST_F(Open, FallsBackOnWellKnownNamesWhereItCannotList) {
  EXPECT_FAILS(open(without_listing(ErrorKind::kUsage)), kNotFound, "This store cannot list");
  EXPECT_FAILS(open(without_listing(ErrorKind::kPermissionDenied)), kPermissionDenied, "list");
  add_sharded_model();
  EXPECT_EQ(open(without_listing(ErrorKind::kUsage)), open());
  EXPECT_EQ(open(without_listing(ErrorKind::kPermissionDenied)), open());
  add_file("model.fp16.safetensors", {"a"});
  EXPECT_THAT(open(without_listing(ErrorKind::kUsage), "fp16"),
              ElementsAre("a@model.fp16.safetensors"));
  EXPECT_FAILS(open(without_listing(ErrorKind::kUnavailable)), kUnavailable, "cannot list");
}

TEST_F(Open, SaysWhyThereIsNoCheckpoint) {
  EXPECT_FAILS(open("absent"), kNotFound, "absent: no such file");
  write_file(dir_ / "run/step-1/__0_0.distcp", "data");
  EXPECT_FAILS(open("run"), kNotFound, "one of the folders step-1/");
  EXPECT_FAILS(open("run/step-1"), kNotFound, "its save never finished");
  write_file(dir_ / "a.pt", "version https://git-lfs.github.com/spec/v1");
  EXPECT_FAILS(open(), kInvalidData, "a.pt: this is a Git LFS pointer");
  write_file(dir_ / "b.pt", "<!DOCTYPE html>");
  EXPECT_FAILS(open(), kUsage, "several torch.save files (a.pt, b.pt)");
  EXPECT_FAILS(open("b.pt"), kInvalidData, "not a safetensors or torch.save file");
}

}  // namespace
}  // namespace headrace
