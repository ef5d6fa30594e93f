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
  std::vector<std::string> field_names;
  /// Each sample's number within its shard. Empty if the shards are whole and in order.
  std::vector<uint64_t> positions;

  static ShardIndex parse(ManifestReader& manifest, const SourceOptions& options);
};

/// A dataset of many samples in each object.
class ShardDataset : public Dataset {
 public:
  std::string name(uint64_t index) const override;
  uint64_t object_count() const override { return shards_.size(); }
  Location object(uint64_t number) const override { return shards_[number].location; }

  const std::vector<Block>& blocks() const { return blocks_; }
  const Shard& shard(uint64_t number) const { return shards_[number]; }
  /// `from` is the block's shard, or a copy of it whose store is wrapped. Thread-safe.
  virtual BlockData read(const Block& block, const Shard& from, const BufferPool& pool,
                         const IoContext& io) const = 0;
  /// The smallest block that holds just this sample, its `place` a byte offset; unset for Parquet.
  virtual std::optional<Block> block_of_sample(uint64_t /*index*/) const { return std::nullopt; }
  /// What `read` gives for such a block, from its bytes. The images point into `bytes`, and there
  /// is no owner.
  virtual BlockData unpack(const Block& block, Bytes bytes) const;

 protected:
  /// Drops the samples that `index.labels` has been cut short of.
  explicit ShardDataset(ShardIndex index);

  const Block& block_of(uint64_t index) const;
  /// The sample's number within its shard.
  uint64_t position(uint64_t index) const;
  /// The index of a subset, but for its blocks.
  ShardIndex start_subset(std::span<const uint64_t> indices, Labels labels) const;
  ManifestWriter start_manifest(std::string_view kind) const;

 private:
  std::vector<Shard> shards_;
  std::vector<Block> blocks_;
  std::vector<uint64_t> positions_;
};

}  // namespace headrace::image
