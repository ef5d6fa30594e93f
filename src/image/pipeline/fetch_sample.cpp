#include "image/pipeline/fetch_sample.h"

#include <cstring>

#include "base/error.h"
#include "base/units.h"
#include "image/sources/objects.h"

namespace headrace::image {
namespace {

/// Receives one sample into a pooled buffer, and deletes itself.
class SampleSink final : public ReadSink {
 public:
  SampleSink(const Collection::Member& member, Sample sample, const BufferPool& pool,
             std::function<void(Sample)> done)
      : member_(member), pool_(pool), sample_(std::move(sample)), done_(std::move(done)) {}

  void start(const FeedContext& context) {
    ReadRequest request;
    std::optional<uint64_t> listed_version;
    if (const auto* objects = dynamic_cast<const ObjectDataset*>(&member_.dataset)) {
      Location location = objects->object(member_.index);
      store_ = std::move(location.store);
      request.key = std::move(location.key);
      listed_size_ = objects->listed_size(member_.index);
      listed_version = objects->listed_version(member_.index);
      sample_.fields = objects->fields(member_.index);
    } else {
      block_ = shards().block_of_sample(member_.index).value();
      const Shard& shard = shards().shard(block_->shard);
      store_ = shard.location.store;
      // No range is empty, though a member may be.
      request = {shard.location.key, block_->place, std::max<uint64_t>(block_->bytes, 1),
                 shard.version};
      listed_size_ = shard.size;
    }
    if (context.cache != nullptr) store_ = context.cache->wrap(std::move(store_), listed_version);
    // The read may finish, and so free `store_`, before the call returns.
    const std::shared_ptr<Store> store = store_;
    store->read(std::move(request), *this, context.io);
  }

  void begin(const ObjectInfo& object, uint64_t length) override {
    if (length > kMaxImageBytes && !block_) {
      fail(ErrorKind::kInvalidData, "{}: {} is past the limit of {} for an image",
           store_->url(object.key), format_bytes(length), format_bytes(kMaxImageBytes));
    }
    const uint64_t size = block_ ? object.size : length;
    if (listed_size_ && *listed_size_ != size) {
      fail(ErrorKind::kChanged, "{}: has {} bytes but was listed with {}; list the dataset again",
           store_->url(object.key), format_count(size), format_count(*listed_size_));
    }
    if (block_) ManifestReader::check(length >= block_->bytes);
    std::shared_ptr<Buffer> buffer = pool_.take_at_least(length);
    sample_.bytes = rest_ = buffer->bytes().first(length);
    sample_.owner = std::move(buffer);
  }

  MutableBytes next_destination() override { return rest_; }

  void write(Bytes bytes) override {
    if (bytes.data() != rest_.data()) std::memcpy(rest_.data(), bytes.data(), bytes.size());
    rest_ = rest_.subspan(bytes.size());
  }

  void finish(std::exception_ptr error) noexcept override {
    const std::unique_ptr<SampleSink> self(this);
    sample_.error = std::move(error);
    try {
      if (block_ && !sample_.error) unpack(*block_);
    } catch (...) {
      sample_.error = std::current_exception();
    }
    done_(std::move(sample_));
  }

 private:
  const ShardDataset& shards() const { return dynamic_cast<const ShardDataset&>(member_.dataset); }

  void unpack(const Block& block) {
    BlockData data = shards().unpack(block, sample_.bytes.first(block.bytes));
    sample_.bytes = data.images.front();
    if (!data.fields.empty()) sample_.fields = std::move(data.fields.front());
  }

  const Collection::Member member_;
  const BufferPool& pool_;
  std::shared_ptr<Store> store_;
  std::optional<Block> block_;
  std::optional<uint64_t> listed_size_;
  Sample sample_;
  MutableBytes rest_;
  std::function<void(Sample)> done_;
};

}  // namespace

std::optional<uint64_t> stored_size(const Collection::Member& member) {
  if (const auto* objects = dynamic_cast<const ObjectDataset*>(&member.dataset)) {
    return objects->listed_size(member.index);
  }
  const auto block =
      dynamic_cast<const ShardDataset&>(member.dataset).block_of_sample(member.index);
  return block ? std::optional(block->bytes) : std::nullopt;
}

void fetch_sample(const Collection::Member& member, Sample sample, const FeedContext& context,
                  std::function<void(Sample)> done) {
  auto* sink = new SampleSink(member, std::move(sample), context.pool, std::move(done));
  try {
    sink->start(context);
  } catch (...) {
    sink->finish(std::current_exception());
  }
}

}  // namespace headrace::image
