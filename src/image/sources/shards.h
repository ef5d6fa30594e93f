#pragma once

#include "image/buffer_pool.h"
#include "image/dataset.h"
#include "image/sources/manifest.h"

namespace headrace::image {

struct Shard {
  std::string url;  ///< What opens `location` again.
  Location location;
  uint64_t size = 0;
  std::string version;  ///< Reads are pinned to it, if it is known.

  /// Throws kChanged if the object is no longer this one.
  void read(uint64_t offset, MutableBytes destination, const IoContext& io) const;
};

/// Consecutive samples of one shard that are read together.
struct Block {
  uint64_t shard = 0;
  uint64_t place = 0;  ///< In the shard: a byte offset, or the number of a row group.
  uint64_t bytes = 0;
  uint64_t first_sample = 0;
  uint64_t samples = 0;
};

struct BlockData {
  std::vector<Bytes> images;   ///< Encoded; at least one for each of the block's samples.
  std::vector<Fields> fields;  ///< Beside `images`, unless the dataset has no fields.
  std::shared_ptr<const void> owner;
};

struct ShardIndex {
  std::vector<Shard> shards;
  std::vector<Block> blocks;  ///< In the order of their samples; none is empty.
  Labels labels;

  static ShardIndex parse(ManifestReader& manifest, const SourceOptions& options);
};

/// A dataset of many samples in each object.
class ShardDataset : public Dataset {
 public:
  std::string name(uint64_t index) const override;
  uint64_t object_count() const override { return shards_.size(); }
  Location object(uint64_t number) const override { return shards_[number].location; }

  const std::vector<Block>& blocks() const { return blocks_; }
  virtual std::optional<Block> block_of_sample(uint64_t) const { return std::nullopt; }
  virtual BlockData unpack(const Block&, Bytes) const { return {}; }
  const Shard& shard(uint64_t number) const { return shards_[number]; }
  /// `from` is the block's shard, or a copy of it whose store is wrapped. Thread-safe.
  virtual BlockData read(const Block& block, const Shard& from, const BufferPool& pool,
                         const IoContext& io) const = 0;

 protected:
  /// Drops the samples that `index.labels` has been cut short of.
  explicit ShardDataset(ShardIndex index);

  const Shard& shard_of(const Block& block) const { return shards_[block.shard]; }
  ManifestWriter start_manifest(std::string_view kind) const;

 private:
  std::vector<Shard> shards_;
  std::vector<Block> blocks_;
};

}  // namespace headrace::image
