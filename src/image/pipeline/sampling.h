#pragma once

#include <vector>

#include "image/pipeline/collection.h"
#include "image/pipeline/order.h"

namespace headrace::image {

/// The sample at one position of an epoch.
struct Draw {
  uint64_t index = 0;
  /// Tells the appearances of one sample apart, so that each is augmented anew. One of them is 0.
  uint64_t visit = 0;
};

/// The indices that a sampler gave for one epoch.
struct SamplerOrder {
  /// Throws kUsage if there are none, or for one that is not below `dataset_size`.
  SamplerOrder(std::vector<int64_t> given, uint64_t dataset_size);

  std::vector<int64_t> indices;
  std::vector<bool> seen_before;
  uint64_t hash = 0;
};

/// Which sample each position of an epoch holds, when samples are read one by one: a shuffle, a
/// weighted draw or a sampler's order, with each of its samples `repeats` times in a row. Any
/// position is found without those before it, so an epoch can be entered anywhere.
class Sampling {
 public:
  /// Throws kUsage for bad `weights`, which stand in for those of `options`.
  Sampling(Collection collection, std::vector<double> weights, const LoaderOptions& options);

  const Collection& collection() const { return collection_; }
  /// Whether an epoch is each sample once.
  bool is_plain() const { return fingerprint_ == 0; }
  /// Covers the weights, the repeats and whether there is a sampler.
  uint64_t fingerprint() const { return fingerprint_; }

  /// `sampler` is the epoch's, or null.
  Draw draw(const EpochShare& share, const SamplerOrder* sampler, uint64_t position) const;

 private:
  uint64_t weighted_sample(uint64_t point, uint64_t seed) const;
  Draw weighted_dataset(uint64_t point, const EpochShare& share) const;

  Collection collection_;
  uint64_t repeats_;
  /// Running sums of the weights, of samples or of datasets, up to the last that is not zero.
  std::vector<double> sums_;
  bool weighs_datasets_;
  uint64_t fingerprint_ = 0;
};

}  // namespace headrace::image
