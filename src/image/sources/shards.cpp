#include "image/sources/shards.h"

#include <algorithm>

#include "base/error.h"
#include "base/random.h"
#include "store/operations.h"

namespace headrace::image {
namespace {

uint64_t hash_index(const ShardIndex& index) {
  uint64_t hash = 0;
  for (const Block& block : index.blocks) {
    if (block.first_sample >= index.labels.values.size()) break;
    hash = mix(mix(mix(hash, index.shards[block.shard].size), block.bytes), block.first_sample);
  }
  return hash;
}

}  // namespace

void Shard::read(uint64_t offset, MutableBytes destination, const IoContext& io) const {
  read_into(*location.store, {location.key, size, version}, offset, destination, io);
}

ShardIndex ShardIndex::parse(ManifestReader& manifest, const SourceOptions& options) {
  ShardIndex index{.labels = manifest.take_labels()};
  for (uint64_t left = manifest.number(); left > 0; --left) {
    Shard& shard = index.shards.emplace_back();
    shard.url = manifest.text();
    shard.location = open_location(shard.url, options.storage_options);
    shard.size = manifest.number();
    shard.version = manifest.text();
  }
  index.blocks = manifest.array<Block>();
  std::vector<int64_t>& labels = index.labels.values;
  uint64_t samples = 0;
  ManifestReader::check(!index.blocks.empty() &&
                        std::ranges::is_sorted(index.blocks, {}, &Block::shard));
  for (const Block& block : index.blocks) {
    ManifestReader::check(block.shard < index.shards.size() && block.first_sample == samples &&
                          block.samples > 0 && block.samples <= labels.size());
    samples += block.samples;
  }
  ManifestReader::check(samples == labels.size());
  labels.resize(std::min(samples, options.limit.value_or(samples)));
  return index;
}

ShardDataset::ShardDataset(ShardIndex index)
    : Dataset(std::move(index.labels), hash_index(index)),
      shards_(std::move(index.shards)),
      blocks_(std::move(index.blocks)) {
  std::erase_if(blocks_, [this](const Block& block) { return block.first_sample >= size(); });
  blocks_.back().samples = size() - blocks_.back().first_sample;
  shards_.resize(blocks_.back().shard + 1);
}

std::string ShardDataset::name(uint64_t index) const {
  const Block& block =
      *std::prev(std::ranges::upper_bound(blocks_, index, {}, &Block::first_sample));
  const Block& opening = *std::ranges::lower_bound(blocks_, block.shard, {}, &Block::shard);
  return fmt::format("{}, sample {}", shard_of(block).location.url(), index - opening.first_sample);
}

ManifestWriter ShardDataset::start_manifest(std::string_view kind) const {
  ManifestWriter manifest(kind, labels());
  manifest.number(shards_.size());
  for (const Shard& shard : shards_) {
    manifest.text(shard.url);
    manifest.number(shard.size);
    manifest.text(shard.version);
  }
  manifest.array(blocks_);
  return manifest;
}

}  // namespace headrace::image
