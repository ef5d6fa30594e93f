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
    if (block.first_sample >= index.labels.size()) break;
    hash = mix(mix(mix(hash, index.shards[block.shard].size), block.bytes), block.first_sample);
  }
  for (size_t i = 0; i < index.positions.size() && i < index.labels.size(); ++i) {
    hash = mix(hash, index.positions[i]);
  }
  for (const Block& block : index.blocks) {
    // Shards of one size may give a subset blocks that differ in nothing else.
    if (index.positions.empty() || block.first_sample >= index.labels.size()) break;
    hash = mix(hash, block.shard);
  }
  return hash;
}

}  // namespace

void Shard::read(uint64_t offset, MutableBytes destination, const IoContext& io) const {
  read_into(*location.store, {location.key, size, version}, offset, destination, io);
}

ShardIndex ShardIndex::parse(ManifestReader& manifest, const SourceOptions& options) {
  ShardIndex index{.labels = manifest.take_labels(options), .field_names = manifest.field_names()};
  for (uint64_t left = manifest.number(); left > 0; --left) {
    Shard& shard = index.shards.emplace_back();
    shard.url = manifest.text();
    shard.location = options.stores.open(shard.url);
    shard.size = manifest.number();
    shard.version = manifest.text();
  }
  index.blocks = manifest.array<Block>();
  if (manifest.version() >= 2) index.positions = manifest.array<uint64_t>();
  ManifestReader::check(index.positions.empty()
                            ? std::ranges::is_sorted(index.blocks, {}, &Block::shard)
                            : index.positions.size() == manifest.size());
  uint64_t samples = 0;
  for (const Block& block : index.blocks) {
    ManifestReader::check(block.shard < index.shards.size() && block.first_sample == samples &&
                          block.samples > 0 && block.samples <= manifest.size());
    samples += block.samples;
  }
  ManifestReader::check(samples == manifest.size());
  return index;
}

ShardDataset::ShardDataset(ShardIndex index)
    : Dataset(std::move(index.labels), std::move(index.field_names), hash_index(index)),
      shards_(std::move(index.shards)),
      blocks_(std::move(index.blocks)),
      positions_(std::move(index.positions)) {
  std::erase_if(blocks_, [this](const Block& block) { return block.first_sample >= size(); });
  blocks_.back().samples = size() - blocks_.back().first_sample;
  shards_.resize(std::ranges::max(blocks_, {}, &Block::shard).shard + 1);
  if (!positions_.empty()) positions_.resize(size());
}

BlockData ShardDataset::unpack(const Block& block, Bytes /*bytes*/) const {
  fail(ErrorKind::kUsage, "{}: cannot be read on its own", name(block.first_sample));
}

const Block& ShardDataset::block_of(uint64_t index) const {
  return *std::prev(std::ranges::upper_bound(blocks_, index, {}, &Block::first_sample));
}

uint64_t ShardDataset::position(uint64_t index) const {
  if (!positions_.empty()) return positions_[index];
  return index -
         std::ranges::lower_bound(blocks_, block_of(index).shard, {}, &Block::shard)->first_sample;
}

std::string ShardDataset::name(uint64_t index) const {
  return fmt::format("{}, sample {}", object(block_of(index).shard).url(), position(index));
}

ShardIndex ShardDataset::start_subset(std::span<const uint64_t> indices, Labels labels) const {
  ShardIndex subset{.shards = shards_, .labels = std::move(labels), .field_names = field_names()};
  for (const uint64_t index : indices) subset.positions.push_back(position(index));
  return subset;
}

ManifestWriter ShardDataset::start_manifest(std::string_view kind) const {
  ManifestWriter manifest(kind, *this);
  manifest.number(shards_.size());
  for (const Shard& shard : shards_) {
    manifest.text(shard.url);
    manifest.number(shard.size);
    manifest.text(shard.version);
  }
  manifest.array(blocks_);
  manifest.array(positions_);
  return manifest;
}

}  // namespace headrace::image
