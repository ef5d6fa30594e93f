#include "tensor/checkpoint_series.h"

#include <gmock/gmock.h>

#include <atomic>
#include <filesystem>

#include "formats/wrapped_store.h"
#include "support/errors.h"
#include "support/temp_dir.h"
#include "tensor/save.h"

namespace headrace {
namespace {

void save_step(const Location& root, std::optional<int64_t> keep, int64_t step) {
  CheckpointSeries series(root, keep);
  const SaveOptions options = series.begin(step, {.overwrite = true, .sync = false}, {});
  State state;
  state.values["step"] = Value::of_int(step);
  save_checkpoint(series.folder_of(step), Format::kDcp, state, options, {});
  series.finish(step, {});
}

std::vector<int64_t> steps_in(const test::TempDir& dir) {
  return CheckpointSeries(open_location(dir.path()), 1).steps({});
}

/// A step is a claim, a folder, its metadata and a data file.
constexpr std::ptrdiff_t kEntriesOfAStep = 4;

std::ptrdiff_t entries_in(const test::TempDir& dir) {
  return std::distance(std::filesystem::recursive_directory_iterator(dir.path()), {});
}

/// Returns whether the save made more than `changes` writes and removals.
bool save_and_die_after(int changes, const test::TempDir& dir, int64_t step) {
  std::atomic<int> left = changes;
  const Location dying = test::WrappedStore::at(dir.path(), [&](auto operation, auto&) {
    if ((operation == "write" || operation == "remove") && --left < 0) {
      throw std::runtime_error("killed");
    }
  });
  try {
    save_step(dying, 1, step);
  } catch (const std::runtime_error&) {
    return true;
  }
  return false;
}

TEST(CheckpointSeries, TwoSavesThatDieAtAnyPointsLeaveACheckpointAndTheNextClearsUp) {
  for (const int64_t second_step : {2, 3}) {
    for (int deaths = 0; deaths < 7 * 9; ++deaths) {
      SCOPED_TRACE(deaths);
      const test::TempDir dir;
      const Location root = open_location(dir.path());
      save_step(root, 1, 1);
      const bool died = save_and_die_after(deaths % 7, dir, 2);
      EXPECT_EQ(died, deaths % 7 < 6);
      EXPECT_EQ(steps_in(dir).back(), deaths % 7 < 3 ? 1 : 2);
      save_and_die_after(deaths / 7, dir, second_step);
      ASSERT_FALSE(steps_in(dir).empty());
      save_step(root, 1, 4);
      EXPECT_THAT(steps_in(dir), testing::ElementsAre(4));
      EXPECT_EQ(entries_in(dir), kEntriesOfAStep);
    }
  }
}

TEST(CheckpointSeries, KeepingAllStillClearsWhatAKillLeft) {
  const test::TempDir dir;
  const Location root = open_location(dir.path());
  save_step(root, std::nullopt, 1);
  ASSERT_TRUE(save_and_die_after(2, dir, 2));
  save_step(root, std::nullopt, 3);
  EXPECT_THAT(steps_in(dir), testing::ElementsAre(1, 3));
  EXPECT_EQ(entries_in(dir), 2 * kEntriesOfAStep);
}

TEST(CheckpointSeries, ALaterStepThatIsBeingSavedIsLeftAlone) {
  const test::TempDir dir;
  CheckpointSeries series(open_location(dir.path()), 2);
  const SaveOptions options = series.begin(9, {.sync = false}, {});
  State state;
  state.values["step"] = Value::of_int(9);
  const std::string receipt = write_dcp_part(series.folder_of(9), 0, state, options, {});
  save_step(open_location(dir.path()), 2, 5);
  commit_dcp(series.folder_of(9), {&receipt, 1}, std::nullopt, options, {});
  series.finish(9, {});
  EXPECT_THAT(steps_in(dir), testing::ElementsAre(5, 9));
}

TEST(CheckpointSeries, ASaveReadsNoMetadataButItsOwnHoweverManyAreKept) {
  const test::TempDir dir;
  std::atomic<int> reads = 0;
  const auto count = [&](auto operation, auto&) { reads += operation == "read" ? 1 : 0; };
  CheckpointSeries series(test::WrappedStore::at(dir.path(), count), 40);
  for (int64_t step = 1; step <= 45; ++step) {
    State state;
    state.values["step"] = Value::of_int(step);
    const SaveOptions options = series.begin(step, {.sync = false}, {});
    save_checkpoint(open_location(series.folder_of(step).url()), Format::kDcp, state, options, {});
    series.finish(step, {});
  }
  EXPECT_EQ(reads, 45);
  EXPECT_EQ(steps_in(dir).size(), 40);
}

TEST(CheckpointSeries, ARefusedRemovalFailsNoSave) {
  const test::TempDir dir;
  const Location refusing = test::WrappedStore::at(dir.path(), [](auto operation, auto&) {
    if (operation == "remove") fail(ErrorKind::kPermissionDenied, "no removals");
  });
  save_step(refusing, 1, 1);
  save_step(refusing, 1, 2);
  EXPECT_THAT(steps_in(dir), testing::ElementsAre(1, 2));
  save_step(open_location(dir.path()), 1, 3);
  EXPECT_EQ(entries_in(dir), kEntriesOfAStep);
}

TEST(CheckpointSeries, AStoreThatFailsIsNotTakenForAnEmptyRun) {
  const test::TempDir dir;
  save_step(open_location(dir.path()), 1, 1);
  const Location failing = test::WrappedStore::at(dir.path(), [](auto operation, auto&) {
    if (operation == "stat") fail(ErrorKind::kUnavailable, "an outage");
  });
  EXPECT_FAILS(CheckpointSeries(failing, 1).latest({}), kUnavailable, "an outage");
}

}  // namespace
}  // namespace headrace
