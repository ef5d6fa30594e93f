#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "base/bytes.h"
#include "base/parallel.h"
#include "serve/refusal.h"
#include "serve/storage/listing.h"
#include "serve/storage/multipart_upload.h"
#include "support/temp_dir.h"

namespace headrace::serve {
namespace {

const Precondition kAlways = [](const auto&) {};

class StorageTest : public testing::Test {
 protected:
  StorageTest() { buckets_.create_bucket("b"); }

  void create(const std::string& key) {
    StagedFile file = buckets_.stage("b", key);
    buckets_.publish("b", key, file, kAlways);
  }

  /// The keys and prefixes of every page.
  std::vector<std::string> list(ListQuery query) {
    std::vector<std::string> all;
    do {
      const Listing page = list_objects(buckets_, index_, "b", query);
      const size_t before = all.size();
      all.insert(all.end(), page.prefixes.begin(), page.prefixes.end());
      for (const ObjectStatus& object : page.objects) all.push_back(object.key);
      std::sort(all.begin() + before, all.end());
      EXPECT_TRUE(page.next.empty() || all.size() - before == query.limit);
      query.first = page.next;
    } while (!query.first.empty());
    return all;
  }

  PartStatus send(const std::shared_ptr<MultipartUpload>& upload, int number,
                  const std::string& content) {
    MultipartUpload::PartWriter writer(upload, number, content.size());
    writer.write(content);
    return {number, writer.commit()};
  }

  std::string stored(const std::string& key) { return read_file(folder_ / ("b/" + key), kGiB); }

  test::TempDir folder_;
  Buckets buckets_{folder_.path(), {}};
  FolderIndex index_;
};

template <typename Body>
std::string refusal_code(Body body) {
  try {
    body();
  } catch (const Refusal& refusal) {
    return refusal.code;
  }
  return "";
}

TEST_F(StorageTest, ListsAsASortedSetOfKeysWould) {
  Random random(1);
  // '-' and '0' sort on either side of '/'.
  const auto random_text = [&](size_t max_length) {
    std::string text(random.below(max_length + 1), ' ');
    for (char& c : text) c = "a-/0"[random.below(4)];
    return text;
  };
  std::set<std::string> keys;
  while (keys.size() < 150) {
    const std::string key = random_text(6) + 'a';
    if (refusal_code([&] { create(key); }).empty()) keys.insert(key);
  }
  for (int round = 0; round < 300; ++round) {
    const ListQuery query{random_text(2), std::array{"", "/", "-", "a/"}[random.below(4)],
                          random_text(3), "", 1 + random.below(20)};
    std::set<std::string> expected;
    for (std::string key : keys) {
      if (!key.starts_with(query.prefix)) continue;
      const size_t cut = key.find(query.delimiter, query.prefix.size());
      if (!query.delimiter.empty() && cut != std::string::npos) {
        key.resize(cut + query.delimiter.size());
      }
      if (key >= query.first) expected.insert(key);
    }
    ASSERT_EQ(list(query), std::vector(expected.begin(), expected.end()))
        << query.prefix << ' ' << query.delimiter << ' ' << query.first;
  }
}

TEST_F(StorageTest, ListsChangesToAFolderThatItRemembers) {
  for (int i = 0; i < 100; ++i) create(std::to_string(i));
  sleep_for(0.05, {});
  for (size_t added = 0; added < 3; ++added) {
    EXPECT_EQ(list({.limit = 30}).size(), 100 + added);
    create(fmt::format("new{}", added));
  }
}

TEST_F(StorageTest, AssemblesPartsOfAnySizeInAnyOrder) {
  Random random(2);
  for (int round = 0; round < 8; ++round) {
    const auto upload = std::make_shared<MultipartUpload>(buckets_, "b", "k");
    std::map<int, std::pair<PartStatus, std::string>> latest;
    // Numbers repeat and leave gaps.
    for (int attempt = 0; attempt < 5; ++attempt) {
      const int number = 1 + random.below(4);
      std::string content(number == 4 ? random.below(3) * 100 : 5 * kMiB + random.below(2),
                          'a' + attempt);
      if (!content.empty()) content.front() = '0' + number;
      latest[number] = {send(upload, number, content), content};
    }
    if (round % 3 == 0 && latest.size() > 1) latest.erase(latest.begin());
    std::vector<PartStatus> chosen;
    std::string expected;
    for (const auto& [number, part] : latest) {
      chosen.push_back(part.first);
      expected += part.second;
    }
    EXPECT_EQ(upload->complete(chosen, kAlways).size, expected.size());
    ASSERT_TRUE(stored("k") == expected) << round;
    buckets_.remove("b", "k", kAlways);
    EXPECT_TRUE(std::filesystem::is_empty(folder_ / "b"));
  }
}

TEST_F(StorageTest, AStalledAttemptAtAPartHarmsNothing) {
  const auto upload = std::make_shared<MultipartUpload>(buckets_, "b", "k");
  MultipartUpload::PartWriter stalled(upload, 1, 4);
  const PartStatus retried = send(upload, 1, "good");
  stalled.write("ba");
  upload->complete({retried}, kAlways);
  EXPECT_EQ(refusal_code([&] { stalled.write("d!"); }), "NoSuchUpload");
  EXPECT_EQ(stored("k"), "good");
}

TEST_F(StorageTest, RefusesABadListOfPartsAndStaysOpen) {
  const auto upload = std::make_shared<MultipartUpload>(buckets_, "b", "k");
  const PartStatus one = send(upload, 1, "one");
  const PartStatus two = send(upload, 2, "two");
  const auto complete = [&](const std::vector<PartStatus>& chosen) {
    return refusal_code([&] { upload->complete(chosen, kAlways); });
  };
  EXPECT_EQ(complete({}), "MalformedXML");
  EXPECT_EQ(complete({one, two}), "EntityTooSmall");
  EXPECT_EQ(complete({two, one}), "InvalidPartOrder");
  EXPECT_EQ(complete({{1, two.etag}}), "InvalidPart");
  EXPECT_EQ(complete({two}), "");
  EXPECT_EQ(complete({two}), "NoSuchUpload");
  EXPECT_EQ(stored("k"), "two");
}

}  // namespace
}  // namespace headrace::serve
