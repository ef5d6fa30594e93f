#include "store/cache/cache.h"

#include <gtest/gtest.h>

#include <future>

#include "base/error.h"
#include "store/operations.h"
#include "support/temp_dir.h"

namespace headrace::test {
namespace {

/// Takes three bytes between pauses. It wakes the read at once, or else cancels it.
class HaltingSink final : public ReadSink {
 public:
  explicit HaltingSink(std::stop_source* cancel) : cancel_(cancel) {}

  size_t room(size_t /*wanted*/, const Wake& wake) override {
    if (!std::exchange(full_, false)) return 3;
    if (cancel_ != nullptr) {
      cancel_->request_stop();
    } else {
      wake();
    }
    return 0;
  }
  void write(Bytes more) override {
    EXPECT_LE(more.size(), 3);
    bytes_ += text_of(more);
    full_ = true;
  }
  void finish(std::exception_ptr error) noexcept override {
    std::promise<std::string> result = std::move(result_);
    error ? result.set_exception(error) : result.set_value(bytes_);
  }

  std::string read(Store& store, const ReadRequest& request) {
    std::future<std::string> result = result_.get_future();
    store.read(request, *this, {cancel_ != nullptr ? cancel_->get_token() : std::stop_token()});
    return result.get();
  }

 private:
  std::stop_source* cancel_;
  bool full_ = false;
  std::string bytes_;
  std::promise<std::string> result_;
};

class CachedStore : public testing::Test {
 protected:
  void SetUp() override { write_file(file.key, "0123456789"); }

  const TempDir folder;
  const Location file = open_location(folder / "file");
  Cache cache{folder / "cache", std::nullopt};
  const std::shared_ptr<Store> store = cache.wrap(file.store);
};

TEST_F(CachedStore, KeepsRangesAndVersionsApart) {
  const std::string first = file.store->stat(file.key, {}).value().version;
  for (int i = 0; i < 2; ++i) {
    EXPECT_EQ(read_bytes(*store, {file.key, 2, 3, first}, 99, {}).bytes, "234");
    EXPECT_EQ(read_bytes(*store, {file.key, 2, 99, first}, 99, {}).bytes, "23456789");
    EXPECT_EQ(read_bytes(*store, {file.key, 50, 1, first}, 99, {}).object.size, 10);
  }
  EXPECT_EQ(cache.hits(), 3);
  write_file(file.key, "abcdefghij");
  const std::string second = file.store->stat(file.key, {}).value().version;
  EXPECT_EQ(read_bytes(*store, {file.key, 2, 3, second}, 99, {}).bytes, "cde");
  EXPECT_THROW(read_bytes(*store, {file.key, 2, 3, first}, 99, {}), Error);
}

TEST_F(CachedStore, PausesAndCancelsOnAMissAndOnAHit) {
  std::stop_source on_miss;
  EXPECT_THROW(HaltingSink(&on_miss).read(*store, {file.key}), Error);
  EXPECT_EQ(HaltingSink(nullptr).read(*store, {file.key}), "0123456789");
  EXPECT_EQ(cache.misses(), 2);
  EXPECT_EQ(HaltingSink(nullptr).read(*store, {file.key}), "0123456789");
  std::stop_source on_hit;
  EXPECT_THROW(HaltingSink(&on_hit).read(*store, {file.key}), Error);
  EXPECT_EQ(cache.hits(), 2);
}

}  // namespace
}  // namespace headrace::test
