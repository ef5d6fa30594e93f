#include "store/remote/block_feeder.h"

#include <algorithm>

namespace headrace::remote {
namespace {

/// Below this, the cost of asking for a block outweighs that of copying it.
constexpr uint64_t kSmallFedBlockBytes = 256 * kKiB;
constexpr uint64_t kLargeFedBlockBytes = kMiB;
/// One block is sent while the next is filled.
constexpr size_t kBlocksForAPart = 2;
/// Nothing of a batch is sent until all of it is filled.
constexpr uint64_t kFedBatchBytes = 4 * kMiB;

}  // namespace

class BlockFeeder::Reader final : public http::BodyReader {
 public:
  Reader(BlockFeeder& feeder, uint64_t offset, uint64_t size)
      : feeder_(feeder), stream_(std::make_shared<Stream>(offset, offset + size)) {
    {
      const std::lock_guard lock(feeder_.mutex_);
      entry_ = feeder_.streams_.emplace(offset, stream_);
    }
    feeder_.on_work_();
  }
  Reader(const Reader&) = delete;

  ~Reader() override {
    {
      const std::lock_guard lock(feeder_.mutex_);
      stream_->closed = true;
      if (block_.memory != nullptr) feeder_.free_.push_back(block_.memory);
      for (const Block& block : stream_->ready) feeder_.free_.push_back(block.memory);
      feeder_.streams_.erase(entry_);
    }
    feeder_.on_work_();
  }

  size_t fill(uint64_t /*offset*/, MutableBytes into, const Wake& wake) override {
    if (block_.memory == nullptr && !next_block(wake)) return 0;
    Bytes& piece = block_.pieces[piece_];
    const size_t count = std::min(piece.size(), into.size());
    std::copy_n(piece.data(), count, into.data());
    piece = piece.subspan(count);
    if (piece.empty() && ++piece_ == block_.pieces.size()) return_block();
    return count;
  }

 private:
  bool next_block(const Wake& wake) {
    const std::lock_guard lock(feeder_.mutex_);
    if (stream_->ready.empty()) {
      stream_->wake = wake;
      return false;
    }
    block_ = std::move(stream_->ready.front());
    stream_->ready.pop_front();
    piece_ = 0;
    return true;
  }

  void return_block() {
    {
      const std::lock_guard lock(feeder_.mutex_);
      feeder_.free_.push_back(std::exchange(block_.memory, nullptr));
      --stream_->held;
    }
    feeder_.on_work_();
  }

  BlockFeeder& feeder_;
  const std::shared_ptr<Stream> stream_;
  decltype(streams_)::iterator entry_;
  Block block_;
  size_t piece_ = 0;
};

class BlockFeeder::RangeBody final : public http::Body {
 public:
  RangeBody(BlockFeeder& feeder, uint64_t offset, uint64_t size)
      : feeder_(feeder), offset_(offset), size_(size) {}

  uint64_t size() const override { return size_; }
  std::unique_ptr<http::BodyReader> open() override {
    return std::make_unique<Reader>(feeder_, offset_, size_);
  }

 private:
  BlockFeeder& feeder_;
  const uint64_t offset_;
  const uint64_t size_;
};

BlockFeeder::BlockFeeder(BlockSource& source, size_t wanted_parts, std::function<void()> on_work)
    : source_(source), on_work_(std::move(on_work)) {
  const MutableBytes memory = source.memory();
  const uint64_t smallest = std::min(kSmallFedBlockBytes, memory.size() / (4 * kBlocksForAPart));
  block_bytes_ =
      std::clamp(memory.size() / (kBlocksForAPart * wanted_parts), smallest, kLargeFedBlockBytes) /
      kKiB * kKiB;
  free_.resize(memory.size() / block_bytes_);
  for (size_t i = 0; i < free_.size(); ++i) free_[i] = memory.data() + i * block_bytes_;
  max_parts_ = std::min(wanted_parts, free_.size() / kBlocksForAPart);
  share_ = free_.size() / max_parts_;
}

std::shared_ptr<http::Body> BlockFeeder::body(uint64_t offset, uint64_t size) {
  return std::make_shared<RangeBody>(*this, offset, size);
}

std::byte* BlockFeeder::take_block(Stream& stream) {
  const std::lock_guard lock(mutex_);
  if (stream.closed || stream.held == share_ || free_.empty()) return nullptr;
  ++stream.held;
  std::byte* block = free_.back();
  free_.pop_back();
  return block;
}

bool BlockFeeder::feed() {
  std::vector<std::shared_ptr<Stream>> hungry;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [offset, stream] : streams_) {
      if (stream->held < share_ && stream->next < stream->end) hungry.push_back(stream);
    }
  }
  std::vector<std::pair<Stream*, Block>> batch;
  uint64_t bytes = 0;
  for (const std::shared_ptr<Stream>& stream : hungry) {
    while (bytes < kFedBatchBytes && stream->next < stream->end) {
      Block block{take_block(*stream)};
      if (block.memory == nullptr) break;
      const uint64_t length =
          source_.place(stream->next, std::min(stream->end - stream->next, kFedBatchBytes),
                        {block.memory, block_bytes_}, block.pieces);
      stream->next += length;
      bytes += length;
      batch.emplace_back(stream.get(), std::move(block));
    }
  }
  if (batch.empty()) return false;
  source_.fill();

  const std::lock_guard lock(mutex_);
  for (auto& [stream, block] : batch) {
    if (stream->closed) {
      free_.push_back(block.memory);
      continue;
    }
    stream->ready.push_back(std::move(block));
    if (stream->wake) std::exchange(stream->wake, nullptr)();
  }
  return true;
}

}  // namespace headrace::remote
