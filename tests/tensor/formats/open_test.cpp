#include <gmock/gmock.h>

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
  std::vector<std::string> open(const Location& location) {
    const Checkpoint checkpoint = open_checkpoint(location, {.counters = &counters_});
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
  add_file("model.safetensors", {"stale"});
  EXPECT_THAT(open(), ElementsAre("a@" + kFirst, "b@" + kSecond));
  EXPECT_EQ(counters_.requests, 4);  // The listing, the index and two headers.
  EXPECT_EQ(open("model.safetensors.index.json"), open());
  EXPECT_EQ(open_checkpoint(open_location(dir_.path()), {}).files.size(), 3);
}

TEST_F(Open, WithoutAnIndexPrefersTheUsualNameAndElseTakesEveryFile) {
  add_file("x.safetensors", {"a"});
  add_file("y.SafeTensors", {"b"});
  write_file(dir_ / "._x.safetensors", "left by macOS");
  write_file(dir_ / "pytorch_model.bin", "never read");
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
  add_file(kSecond, {"c"});
  EXPECT_FAILS(open(), kInvalidData, kSecond + ": lacks 'b'");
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
