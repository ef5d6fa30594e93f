#include "store/files/read_in_order.h"

#include <condition_variable>
#include <cstring>
#include <map>
#include <mutex>

#include "base/buffer.h"
#include "base/error.h"

namespace headrace {
namespace {

/// The blocks between the consumer and the reads, which fill one block each or, where the server
/// has no ranges, all of them in turn. Positions count from the first byte wanted.
class BlockWindow {
 public:
  BlockWindow(Store& store, const ObjectInfo& object, uint64_t offset, const IoContext& io)
      : store_(store),
        object_(object),
        offset_(offset),
        io_{stop_.get_token(), io.counters},
        forward_stop_(io.stop, [this] { stop_.request_stop(); }) {}
  ~BlockWindow() {
    stop_.request_stop();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return reads_ == 0; });
  }

  void add_block(uint64_t position, uint64_t size) {
    auto buffer = std::make_shared<Buffer>(size);
    std::unique_lock lock(mutex_);
    blocks_[position / kOrderedBlockBytes] = {std::move(buffer)};
    const Wake wake = std::exchange(wake_, {});
    lock.unlock();
    if (wake) wake();
  }

  void start_read(uint64_t position, uint64_t length) {
    auto sink = std::make_unique<Sink>(*this, position, length);
    {
      const std::lock_guard lock(mutex_);
      ++reads_;
    }
    store_.read({object_.key, offset_ + position, length, object_.version}, *sink.release(), io_);
  }

  /// The last block waits for the end of every read, which may still find a wrong checksum.
  std::shared_ptr<Buffer> take_block(bool is_last) {
    std::unique_lock lock(mutex_);
    const auto first = blocks_.begin();
    changed_.wait(lock, [&] { return error_ || (is_last ? reads_ == 0 : first->second.full); });
    if (error_) std::rethrow_exception(error_);
    return blocks_.extract(first).mapped().buffer;
  }

 private:
  struct Block {
    std::shared_ptr<Buffer> buffer;
    bool full = false;
  };

  class Sink final : public ReadSink {
   public:
    Sink(BlockWindow& window, uint64_t position, uint64_t length)
        : window_(window), position_(position), length_(length) {}

    void begin(const ObjectInfo& object, uint64_t length) override {
      if (length == length_ && object.size == window_.object_.size) return;
      fail(ErrorKind::kChanged,
           "{}: changed while it was being read; run again once it is complete",
           window_.store_.url(object.key));
    }
    size_t room(size_t wanted, const Wake& wake) override {
      if (rest_.empty()) {
        const std::lock_guard lock(window_.mutex_);
        const auto block = window_.blocks_.find(position_ / kOrderedBlockBytes);
        if (block == window_.blocks_.end()) {
          window_.wake_ = wake;
        } else {
          rest_ = block->second.buffer->bytes();
        }
      }
      return std::min(wanted, rest_.size());
    }
    MutableBytes next_destination() override { return rest_; }
    void write(Bytes bytes) override {
      if (bytes.data() != rest_.data()) std::memcpy(rest_.data(), bytes.data(), bytes.size());
      rest_ = rest_.subspan(bytes.size());
      if (!rest_.empty()) return;
      const std::lock_guard lock(window_.mutex_);
      window_.blocks_.at(position_ / kOrderedBlockBytes).full = true;
      position_ += kOrderedBlockBytes;
      window_.changed_.notify_one();
    }
    void finish(std::exception_ptr error) noexcept override {
      BlockWindow& window = window_;
      delete this;
      const std::lock_guard lock(window.mutex_);
      if (!window.error_) window.error_ = std::move(error);
      --window.reads_;
      window.changed_.notify_one();
    }

   private:
    BlockWindow& window_;
    uint64_t position_;  ///< Of the block being filled.
    const uint64_t length_;
    MutableBytes rest_;
  };

  Store& store_;
  const ObjectInfo& object_;
  const uint64_t offset_;
  std::stop_source stop_;
  const IoContext io_;
  const std::stop_callback<std::function<void()>> forward_stop_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<uint64_t, Block> blocks_;
  Wake wake_;
  size_t reads_ = 0;
  std::exception_ptr error_;
};

}  // namespace

void read_in_order(Store& store, const ObjectInfo& object, uint64_t offset, size_t blocks_ahead,
                   const BlockConsumer& consume, const IoContext& io) {
  const uint64_t size = object.size - offset;
  const bool ranges = store.capabilities().ranges;
  BlockWindow window(store, object, offset, io);
  uint64_t asked = 0;
  for (uint64_t taken = 0; taken < size; taken += kOrderedBlockBytes) {
    for (; asked < std::min(size, taken + (blocks_ahead + 1) * kOrderedBlockBytes);
         asked += kOrderedBlockBytes) {
      const uint64_t length = std::min(kOrderedBlockBytes, size - asked);
      window.add_block(asked, length);
      if (ranges || asked == 0) window.start_read(asked, ranges ? length : size);
    }
    const std::shared_ptr<Buffer> block = window.take_block(size - taken <= kOrderedBlockBytes);
    consume(block->bytes(), block);
  }
}

}  // namespace headrace
