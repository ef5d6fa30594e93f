#include "tensor/save.h"

#include <gmock/gmock.h>

#include <cstring>
#include <filesystem>
#include <numeric>

#include "base/file.h"
#include "formats/wrapped_store.h"
#include "support/errors.h"
#include "support/temp_dir.h"
#include "tensor/formats/dcp_writer.h"

namespace headrace {
namespace {

using testing::Each;
using testing::ElementsAre;

class Save : public testing::Test {
 protected:
  Save() { std::iota(numbers_.begin(), numbers_.end(), 0); }

  /// Some columns of the 40 by 50 tensor "w", as they lie in `numbers_`.
  State columns(int64_t first, int64_t count) const {
    const auto* data = reinterpret_cast<const std::byte*>(numbers_.data() + first);
    return {.tensors = {{"w", DType::kI32, {40, 50}, {{0, first}, {40, count}}, data, {50, 1}}}};
  }

  State at_step(int64_t step) const {
    State state = columns(0, 50);
    state.values["step"] = Value::of_int(step);
    return state;
  }

  static std::vector<int32_t> load(const Location& location) {
    std::vector<int32_t> loaded(2000);
    const TensorTarget target{"w", Box::whole({40, 50}),
                              reinterpret_cast<std::byte*>(loaded.data())};
    load_tensors(open_checkpoint(location, {}), {&target, 1}, {}, std::nullopt, {});
    return loaded;
  }

  /// Checks that the whole checkpoint can be read.
  int64_t saved_step() const {
    EXPECT_EQ(load(folder_), numbers_);
    const std::string name = "step";
    return read_values(open_checkpoint(folder_, {}), {&name, 1}, {}).front().integer;
  }

  std::ptrdiff_t file_count() const {
    return std::distance(std::filesystem::directory_iterator(dir_.path()), {});
  }

  std::vector<int32_t> numbers_ = std::vector<int32_t>(2000);
  test::TempDir dir_;
  Location folder_ = open_location(dir_.path());
  const SaveOptions kOverwrite{.overwrite = true, .sync = false};
};

TEST_F(Save, RanksSaveStridedShardsOfOneTensor) {
  const SaveOptions small{.memory_budget = kKiB};
  const std::vector<std::string> receipts = {write_dcp_part(folder_, 0, columns(0, 17), small, {}),
                                             write_dcp_part(folder_, 1, columns(17, 33), small, {}),
                                             write_dcp_part(folder_, 2, columns(50, 0), small, {})};
  EXPECT_FAILS(open_checkpoint(folder_, {}), kNotFound, "its save never finished");
  commit_dcp(folder_, receipts, std::nullopt, {}, {});
  EXPECT_EQ(load(folder_), numbers_);
  EXPECT_EQ(file_count(), 3);
}

TEST_F(Save, PartsThatDoNotTileATensorReplaceNothing) {
  save_checkpoint(folder_, Format::kDcp, at_step(1), {}, {});
  for (const int64_t second : {19, 21}) {
    const std::vector<std::string> receipts = {
        write_dcp_part(folder_, 0, columns(0, 20), kOverwrite, {}),
        write_dcp_part(folder_, 1, columns(second, 50 - second), kOverwrite, {})};
    EXPECT_FAILS(commit_dcp(folder_, receipts, std::nullopt, kOverwrite, {}), kUsage,
                 "overlap or leave a gap");
  }
  EXPECT_EQ(saved_step(), 1);
  EXPECT_EQ(file_count(), 2);
}

TEST_F(Save, OfTwoSavesToAnEmptyFolderTheFirstToFinishIsKept) {
  const std::string slow = write_dcp_part(folder_, 0, at_step(1), {}, {});
  save_checkpoint(folder_, Format::kDcp, at_step(2), {}, {});
  EXPECT_FAILS(commit_dcp(folder_, {&slow, 1}, std::nullopt, {}, {}), kChanged, "finished here");
  EXPECT_EQ(saved_step(), 2);
  EXPECT_EQ(file_count(), 2);
}

TEST_F(Save, ReplacingLeavesTheFilesOfASaveThatIsStillRunning) {
  const std::string slow = write_dcp_part(folder_, 0, at_step(3), kOverwrite, {});
  save_checkpoint(folder_, Format::kDcp, at_step(1), kOverwrite, {});
  save_checkpoint(folder_, Format::kDcp, at_step(2), kOverwrite, {});
  commit_dcp(folder_, {&slow, 1}, std::nullopt, kOverwrite, {});
  EXPECT_EQ(saved_step(), 3);
  EXPECT_EQ(file_count(), 2);
}

TEST_F(Save, ACheckpointIsLoadableBeforeEveryStepOfItsReplacement) {
  save_checkpoint(folder_, Format::kDcp, at_step(1), {}, {});
  std::vector<std::string> seen;
  const Location watched = test::WrappedStore::at(dir_.path(), [&](auto operation, auto& /*key*/) {
    if (operation != "write" && operation != "remove") return;
    seen.push_back(fmt::format("{} at step {}", operation, saved_step()));
  });
  save_checkpoint(watched, Format::kDcp, at_step(2), kOverwrite, {});
  EXPECT_THAT(seen, ElementsAre("write at step 1", "write at step 1", "remove at step 2"));
}

TEST_F(Save, AFailedWriteOfTheMetadataKeepsTheOldCheckpoint) {
  save_checkpoint(folder_, Format::kDcp, at_step(1), {}, {});
  const Location full = test::WrappedStore::at(dir_.path(), [](auto operation, auto& key) {
    if (operation == "write" && key.ends_with(kDcpMetadataName)) {
      fail(ErrorKind::kUnavailable, "the disk is full");
    }
  });
  EXPECT_FAILS(save_checkpoint(full, Format::kDcp, at_step(2), kOverwrite, {}), kUnavailable,
               "full");
  EXPECT_EQ(saved_step(), 1);
}

TEST_F(Save, DataThatHasVanishedReplacesNothing) {
  save_checkpoint(folder_, Format::kDcp, at_step(1), {}, {});
  const std::string receipt = write_dcp_part(folder_, 0, at_step(2), kOverwrite, {});
  std::filesystem::remove(dir_ / parse_dcp_metadata(receipt).files.front());
  EXPECT_FAILS(commit_dcp(folder_, {&receipt, 1}, std::nullopt, kOverwrite, {}), kUsage,
               "is missing or cut off");
  EXPECT_EQ(saved_step(), 1);
}

TEST_F(Save, RanksMaySaveToDisksOfTheirOwn) {
  const std::vector<std::string> receipts = {
      write_dcp_part(folder_, 0, columns(0, 20), {}, {}),
      write_dcp_part(folder_.child("other"), 1, columns(20, 30), {}, {})};
  commit_dcp(folder_, receipts, std::nullopt, {}, {});
  std::filesystem::copy(dir_ / "other", dir_.path());
  EXPECT_EQ(load(folder_), numbers_);
}

TEST_F(Save, MetadataThatComesBackDamagedIsTakenBack) {
  save_checkpoint(folder_, Format::kDcp, at_step(1), {}, {});
  int writes = 0;
  const Location damaging = test::WrappedStore::at(dir_.path(), [&](auto operation, auto& key) {
    if (!key.ends_with(kDcpMetadataName)) return;
    if (operation == "write") ++writes;
    if (operation == "read" && writes == 1) std::filesystem::resize_file(key, 40);
  });
  EXPECT_FAILS(save_checkpoint(damaging, Format::kDcp, at_step(2), kOverwrite, {}), kUnavailable,
               "the old checkpoint was put back");
  EXPECT_EQ(saved_step(), 1);
}

TEST_F(Save, ARefusedCommitRemovesNothingThatIsInUse) {
  const std::string receipt = write_dcp_part(folder_, 0, at_step(1), {}, {});
  commit_dcp(folder_, {&receipt, 1}, std::nullopt, {}, {});
  const std::vector<std::string> twice = {receipt, receipt};
  EXPECT_FAILS(commit_dcp(folder_, twice, std::nullopt, kOverwrite, {}), kUsage,
               "nothing was saved");
  EXPECT_EQ(saved_step(), 1);
}

TEST_F(Save, ReplacingLeavesTheFilesOfSubfolders) {
  write_file(dir_ / "base/__0_0.distcp", "part of another checkpoint");
  const DcpMetadata metadata{.files = {"base/__0_0.distcp"},
                             .values = {{"step", {.archive_size = 1}}},
                             .paths = {{"step", {"step"}}}};
  write_file(dir_ / ".metadata", encode_dcp_metadata(metadata));
  save_checkpoint(folder_, Format::kDcp, at_step(1), kOverwrite, {});
  EXPECT_TRUE(std::filesystem::exists(dir_ / "base/__0_0.distcp"));
}

TEST_F(Save, MetadataCannotNameOrRemoveAFileOutsideItsFolder) {
  write_file(dir_ / "other.distcp", "not part of it");
  const Location inner = folder_.child("inner");
  for (const std::string& path : {std::string("../other.distcp"), dir_ / "other.distcp"}) {
    const DcpMetadata metadata{
        .files = {path}, .values = {{"step", {.archive_size = 1}}}, .paths = {{"step", {"step"}}}};
    write_file(dir_ / "inner/.metadata", encode_dcp_metadata(metadata));
    EXPECT_FAILS(open_checkpoint(inner, {}), kInvalidData, "not a plain path inside its folder");
    save_checkpoint(inner, Format::kDcp, at_step(1), kOverwrite, {});
    EXPECT_TRUE(std::filesystem::exists(dir_ / "other.distcp"));
  }
}

TEST_F(Save, StagedPiecesStayInTheMemoryThatWasLent) {
  std::vector<std::byte> lent(8 * kKiB);
  std::vector<bool> inside;
  State state = columns(0, 50);
  state.tensors.front().data = nullptr;
  state.staging.memory = lent;
  state.staging.fill = [&](std::span<const TensorTarget> pieces) {
    for (const TensorTarget& piece : pieces) {
      const uint64_t size = byte_count(DType::kI32, piece.box.shape);
      inside.push_back(piece.data >= lent.data() && piece.data + size <= lent.data() + lent.size());
      std::memcpy(piece.data, &numbers_[piece.box.origin[0] * 50 + piece.box.origin[1]], size);
    }
  };
  for (const Format format : {Format::kSafetensors, Format::kDcp, Format::kTorchSave}) {
    const Location location = folder_.child(name_of(format));
    save_checkpoint(location, format, state, {}, {});
    EXPECT_EQ(load(location), numbers_);
  }
  EXPECT_GT(inside.size(), 3 * 7);
  EXPECT_THAT(inside, Each(true));
}

TEST_F(Save, AnInterruptedSaveLeavesNothing) {
  std::stop_source stop;
  State state = columns(0, 50);
  state.tensors.front().data = nullptr;
  state.staging.fill = [&](auto /*pieces*/) { stop.request_stop(); };
  EXPECT_FAILS(
      save_checkpoint(folder_.child("w.pt"), Format::kTorchSave, state, {}, {stop.get_token()}),
      kCancelled, "interrupted");
  EXPECT_EQ(file_count(), 0);
}

TEST_F(Save, OneFileNeedsWholeTensors) {
  EXPECT_FAILS(save_checkpoint(folder_.child("w.pt"), Format::kTorchSave, columns(0, 9), {}, {}),
               kUsage, "one file needs all of it");
}

}  // namespace
}  // namespace headrace
