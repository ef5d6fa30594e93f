// A local path means what it means to the system.

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <future>

#include "base/file.h"
#include "support.h"
#include "support/temp_dir.h"

namespace headrace::test {
namespace {

namespace fs = std::filesystem;

TEST(Paths, DotsLeadWhereTheSystemGoes) {
  const TempDir root;
  write_file(root / "runs/7/a", "inner");
  write_file(root / "runs/a", "beside the target");
  write_file(root / "a", "beside the link");
  fs::create_directory_symlink("runs/7", root / "latest");
  for (const char* path : {"latest/../a", "./latest//a", "runs/7/../../a", "latest/../7/./a"}) {
    EXPECT_EQ(read_all(open_location(root / path)), read_file(root / path, kKiB)) << path;
  }
  for (const char* path : {"absent/../a", "a/../a", "a/"}) {
    EXPECT_FAILS(read_all(open_location(root / path)), kNotFound, "");
  }
  EXPECT_EQ(open_location(root / "latest/.").key, root / "latest/");
  EXPECT_EQ(open_location("/../..").key, "/");
}

TEST(Paths, OddCharactersAreLiteral) {
  const TempDir root;
  for (const char* name : {"a b#1?x", "a%20b#1?x", "s3:/b", "x://y", " \xff[*] "})
    write_file(root / name, name);
  for (const char* name : {"a b#1?x", "a%20b#1?x", "s3:/b", "x://y", " \xff[*] "}) {
    EXPECT_EQ(read_all(open_location(root / name)), name);
    EXPECT_EQ(read_all(open_location("file://" + root / name)), name);
  }
  EXPECT_EQ(read_all(open_location("file://localhost" + root / "a%20b%231%3Fx")), "a b#1?x");
  EXPECT_FAILS(open_location(std::string("a\0b", 3)), kUsage, "null character");
}

TEST(Paths, AWriteGoesThroughALinkAndKeepsTheMode) {
  const TempDir root;
  write_file(root / "real/a", "old");
  fs::permissions(root / "real/a", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("real/a", root / "link");
  fs::create_symlink("real/b", root / "dangling");
  for (const char* name : {"link", "dangling"}) {
    put(open_location(root / name), name);
    EXPECT_TRUE(fs::is_symlink(root / name));
    EXPECT_EQ(read_file(root / name, kKiB), name);
  }
  EXPECT_EQ(fs::status(root / "real/a").permissions() & fs::perms::others_read, fs::perms::none);
  EXPECT_FAILS(put(open_location(root / "real"), "x"), kUsage, "directory");
}

TEST(Paths, APipeIsWrittenToAndNotReplaced) {
  const TempDir root;
  ASSERT_EQ(mkfifo((root / "pipe").c_str(), 0600), 0);
  std::future<std::string> received = std::async([&] { return read_file(root / "pipe", kMiB); });
  put(open_location(root / "pipe"), kObject);
  EXPECT_EQ(received.get(), kObject);
  EXPECT_TRUE(fs::is_fifo(root / "pipe"));
}

}  // namespace
}  // namespace headrace::test
