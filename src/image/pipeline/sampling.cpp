#include "image/pipeline/sampling.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/random.h"
#include "base/units.h"

namespace headrace::image {
namespace {

/// Scaled to end at 1.
std::vector<double> running_sums(std::vector<double> weights, const Collection& collection) {
  const size_t datasets = collection.datasets().size();
  if (weights.size() != collection.size() && (datasets == 1 || weights.size() != datasets)) {
    fail(ErrorKind::kUsage, "weights has {}; give one for each of the {}{}",
         counted(weights.size(), "number"), counted(collection.size(), "sample"),
         datasets > 1 ? fmt::format(", or for each of the {} datasets", datasets) : "");
  }
  for (size_t i = 0; i < weights.size(); ++i) {
    if (std::isfinite(weights[i]) && weights[i] >= 0) continue;
    fail(ErrorKind::kUsage, "weights[{}] is {}; give a finite number, zero or more", i, weights[i]);
  }
  const double largest = std::ranges::max(weights);
  if (largest == 0) fail(ErrorKind::kUsage, "weights are all zero, so nothing can be drawn");
  while (weights.back() == 0) weights.pop_back();
  double sum = 0;
  for (double& weight : weights) weight = sum += weight / largest;
  for (double& weight : weights) weight /= sum;
  return weights;
}

}  // namespace

SamplerOrder::SamplerOrder(std::vector<int64_t> given, uint64_t dataset_size)
    : indices(std::move(given)) {
  if (indices.empty()) fail(ErrorKind::kUsage, "the sampler gave no indices");
  std::vector<bool> seen(dataset_size);
  for (const int64_t index : indices) {
    if (index < 0 || std::cmp_greater_equal(index, dataset_size)) {
      fail(ErrorKind::kUsage, "the sampler gave the index {}, but the dataset has {}", index,
           counted(dataset_size, "sample"));
    }
    seen_before.push_back(seen[index]);
    seen[index] = true;
    hash = mix(hash, index);
  }
}

Sampling::Sampling(Collection collection, std::vector<double> weights, const LoaderOptions& options)
    : collection_(std::move(collection)),
      repeats_(options.repeats),
      weighs_datasets_(weights.size() != collection_.size()) {
  const bool has_sampler = options.sampler_ranks > 0;
  if (!weights.empty()) {
    if (has_sampler)
      fail(ErrorKind::kUsage, "weights and sampler both choose the samples; give one");
    sums_ = running_sums(std::move(weights), collection_);
  }
  if (sums_.empty() && repeats_ == 1 && !has_sampler) return;
  fingerprint_ = mix(repeats_, has_sampler ? 1 : 0);
  // Rounded, so that weights which another machine computed still match.
  for (const double sum : sums_) fingerprint_ = mix(fingerprint_, std::llround(sum * 0x1p20));
}

/// An epoch of n draws cuts the summed weights into n equal parts, and takes a random place in
/// each. So a sample comes as often as its weight says, give or take less than two.
uint64_t Sampling::weighted_sample(uint64_t point, uint64_t seed) const {
  const double place = (static_cast<double>(point) + Random(mix(~seed, point)).uniform()) /
                       static_cast<double>(collection_.size());
  return std::upper_bound(sums_.begin(), sums_.end() - 1, place) - sums_.begin();
}

/// Each dataset has a run of the points, and goes through shuffles of its samples to fill it.
Draw Sampling::weighted_dataset(uint64_t point, const EpochShare& share) const {
  const double rounding = Random(~share.order_seed).uniform();
  const auto run_end = [&](double sum) {
    return static_cast<uint64_t>(sum * static_cast<double>(collection_.size()) + rounding);
  };
  const size_t number =
      std::ranges::upper_bound(sums_.begin(), sums_.end() - 1, point, {}, run_end) - sums_.begin();
  const uint64_t turn = point - (number > 0 ? run_end(sums_[number - 1]) : 0);
  const uint64_t size = collection_.datasets()[number]->size();
  const Permutation order(size, mix(share.order_seed, ~number), share.shuffle);
  return {collection_.start(number) + order(turn % size), turn / size};
}

Draw Sampling::draw(const EpochShare& share, const SamplerOrder* sampler, uint64_t position) const {
  const uint64_t turn = position / repeats_;
  Draw drawn;
  if (sampler != nullptr) {
    drawn = {static_cast<uint64_t>(sampler->indices[turn]), sampler->seen_before[turn] ? turn : 0};
  } else {
    const uint64_t point = Permutation(collection_.size(), share.order_seed, share.shuffle)(turn);
    if (sums_.empty()) {
      drawn = {point};
    } else if (weighs_datasets_) {
      drawn = weighted_dataset(point, share);
    } else {
      drawn.index = weighted_sample(point, share.order_seed);
      const bool again = point > 0 && weighted_sample(point - 1, share.order_seed) == drawn.index;
      drawn.visit = again ? point : 0;
    }
  }
  return {drawn.index, drawn.visit * repeats_ + position % repeats_};
}

}  // namespace headrace::image
