// Reads that pause, and request bodies that are pulled.

#include <condition_variable>
#include <future>

#include "backends.h"
#include "base/parallel.h"
#include "mock_server.h"
#include "store/remote/exchange.h"
#include "support.h"

namespace headrace::test {
namespace {

/// Takes as many bytes as it has been allowed, and fails the test if the store breaks the contract.
class MeteredSink final : public ReadSink {
 public:
  size_t room(size_t wanted, const Wake& wake) override {
    const std::lock_guard lock(mutex_);
    EXPECT_GT(wanted, 0);
    EXPECT_FALSE(wake_) << "asked again before it was woken";
    offered_ = std::min(wanted, allowed_);
    if (offered_ == 0) wake_ = last_wake = wake;
    changed_.notify_all();
    return offered_;
  }
  void write(Bytes more) override {
    const std::lock_guard lock(mutex_);
    EXPECT_LE(more.size(), std::exchange(offered_, 0));
    allowed_ -= more.size();
    bytes += text_of(more);
  }
  void finish(std::exception_ptr error) noexcept override {
    const std::lock_guard lock(mutex_);
    error_ = std::move(error);
    finished_ = true;
    changed_.notify_all();
  }

  /// False once the read has ended, whose error it throws.
  bool wait_for_pause() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return wake_ || finished_; });
    if (error_) std::rethrow_exception(error_);
    return !finished_;
  }
  void wait_for_end() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return finished_; });
    if (error_) std::rethrow_exception(error_);
  }
  void allow(size_t count) {
    const std::lock_guard lock(mutex_);
    allowed_ += count;
    if (wake_) std::exchange(wake_, nullptr)();
  }

  std::string bytes;
  Wake last_wake;

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  size_t allowed_ = 0;
  size_t offered_ = 0;
  Wake wake_;
  bool finished_ = false;
  std::exception_ptr error_;
};

std::string read_in_steps(const Location& file, ReadRequest request, uint64_t largest_step) {
  MeteredSink sink;
  Random random(request.offset);
  request.key = file.key;
  file.store->read(std::move(request), sink, {});
  while (sink.wait_for_pause()) sink.allow(1 + random.below(largest_step));
  if (sink.last_wake) sink.last_wake();
  return sink.bytes;
}

TEST(Pause, EveryByteArrivesOnceWhateverTheSteps) {
  const std::string object = random_bytes(3 * kMiB + 7);
  for (const auto start : {start_local, start_builtin_s3, start_builtin_gcs}) {
    const std::unique_ptr<Backend> backend = start();
    const Location file = backend->root.child("a");
    put(file, object);
    EXPECT_TRUE(read_in_steps(file, {}, 100 * kKiB) == object);
    EXPECT_TRUE(read_in_steps(file, {"", 5, 40'000}, 300) == object.substr(5, 40'000));
  }
}

TEST(Pause, RepliesThatIgnoreTheRangeOrStateNoLengthPauseToo) {
  const std::string object = random_bytes(100'000);
  const MockServer server([&](const MockRequest& request) {
    return request.index == 0 ? reply(200, {{"etag", "v"}}, object)
                              : "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n" + object;
  });
  for (int i = 0; i < 2; ++i) {
    EXPECT_TRUE(read_in_steps(file_on(server), {"", 30'000, 50'000}, 9000) ==
                object.substr(30'000, 50'000));
  }
}

TEST(Pause, OutlastsTheTimeoutAndADroppedConnectionWithoutAHedge) {
  const MockServer server([](const MockRequest& request) {
    std::string whole = reply_with_range(request, kObject);
    return whole.erase(whole.size() - (request.index == 0 ? 400 : 0));
  });
  const Location file = file_on(server, "s3", {{"timeout", "600ms"}, {"hedge", "true"}});
  MeteredSink sink;
  sink.allow(100);
  file.store->read({file.key}, sink, {});
  ASSERT_TRUE(sink.wait_for_pause());
  const size_t requests = server.requests().size();
  sleep_for(1, {});
  EXPECT_LE(server.requests().size(), requests);
  sink.allow(kMiB);
  sink.wait_for_end();
  EXPECT_EQ(sink.bytes, kObject);
}

TEST(Pause, PausedReadsHoldUpNoOtherAndCanBeCancelled) {
  for (const auto start : {start_local, start_builtin_s3}) {
    const std::unique_ptr<Backend> backend = start();
    const Location file = backend->root.child("a");
    put(file, kObject);
    std::stop_source stop;
    std::vector<MeteredSink> sinks(available_cores() + 20);
    for (MeteredSink& sink : sinks) file.store->read({file.key}, sink, {stop.get_token()});
    for (MeteredSink& sink : sinks) ASSERT_TRUE(sink.wait_for_pause());
    EXPECT_EQ(read_all(file), kObject);
    stop.request_stop();
    for (MeteredSink& sink : sinks) EXPECT_FAILS(sink.wait_for_end(), kCancelled, "");
  }
}

TEST(Pause, PausedReadsGiveWayWhenTheStoreBearsFewRequests) {
  const MockServer server([](const MockRequest& request) {
    return request.index == 0 ? reply(503) : reply_with_range(request, kObject);
  });
  const Location file = file_on(server);
  read_all(file);  // Lowers the concurrency.
  std::vector<MeteredSink> sinks(10);
  for (MeteredSink& sink : sinks) file.store->read({file.key}, sink, {});
  for (MeteredSink& sink : sinks) ASSERT_TRUE(sink.wait_for_pause());
  for (MeteredSink& sink : sinks) sink.allow(kMiB);
  for (MeteredSink& sink : sinks) sink.wait_for_end();
}

/// Pauses before every piece; `on_pause` decides when the pause ends.
class HaltingBody final : public http::Body {
 public:
  HaltingBody(std::string bytes, std::function<void(uint64_t, const Wake&)> on_pause)
      : bytes_(std::move(bytes)), on_pause_(std::move(on_pause)) {}

  uint64_t size() const override { return bytes_.size(); }
  std::unique_ptr<http::BodyReader> open() override { return std::make_unique<Reader>(*this); }

 private:
  struct Reader final : http::BodyReader {
    explicit Reader(HaltingBody& owner) : body(owner) {}

    size_t fill(uint64_t offset, MutableBytes into, const Wake& wake) override {
      if (!std::exchange(ready, !ready)) {
        body.on_pause_(offset, wake);
        return 0;
      }
      return body.bytes_.copy(reinterpret_cast<char*>(into.data()),
                              std::min<size_t>(into.size(), 70'001), offset);
    }

    HaltingBody& body;
    bool ready = false;
  };

  const std::string bytes_;
  const std::function<void(uint64_t, const Wake&)> on_pause_;
};

void put_pulled(const Location& file, std::shared_ptr<http::Body> body) {
  remote::perform(dynamic_cast<remote::Service&>(*file.store),
                  {file.key, {.method = "PUT", .url = "/key", .pulled_body = std::move(body)}}, {});
}

TEST(PulledBody, ARetryPullsItAgainAndAPauseIsNoStall) {
  const std::string object = random_bytes(kMiB);
  const MockServer server(
      [](const MockRequest& request) { return reply(request.index == 0 ? 500 : 200); });
  std::future<void> late;
  put_pulled(file_on(server, "s3", {{"timeout", "600ms"}}),
             std::make_shared<HaltingBody>(object, [&](uint64_t offset, const Wake& wake) {
               if (offset == 0 || late.valid()) return wake();
               late = std::async(std::launch::async, [wake] {
                 sleep_for(1, {});
                 wake();
               });
             }));
  ASSERT_GE(server.requests().size(), 2);
  for (const MockRequest& request : server.requests()) EXPECT_TRUE(request.message.body == object);
}

TEST(PulledBody, AnExceptionFailsTheRequestForGood) {
  const MockServer server([](const MockRequest&) { return reply(200); });
  const auto body =
      std::make_shared<HaltingBody>(random_bytes(kMiB), [](uint64_t offset, const Wake& wake) {
        if (offset > 0) fail(ErrorKind::kInvalidData, "the source is gone");
        wake();
      });
  EXPECT_FAILS(put_pulled(file_on(server), body), kInvalidData, "the source is gone");
  EXPECT_TRUE(server.requests().empty());
}

}  // namespace
}  // namespace headrace::test
