#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/cases/case.h"

namespace headrace::bench {

struct TrainSettings {
  std::string source;
  std::string model;
  std::optional<int64_t> layers;
  double accelerator_rate = 0;
  int saves = 0;
  int keep = 0;
  bool async_save = false;

  void bind(Keys& keys);
};

/// Those of `TrainSettings`, those that it shares with ingest, and its defaults for common ones.
std::vector<Key> train_keys();

/// Makes `s3` the profile of a built-in store that has none. Throws kUsage for a source in a
/// bucket.
void complete_train_case(Case& point);

/// The ingest case that reads the same images, with no consumer.
Case images_case_of(const Case& point);
/// The keys of the checkpoint case that loads the same state.
Params state_params_of(const Case& point);

}  // namespace headrace::bench
