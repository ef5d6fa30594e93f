#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/workloads/ceiling.h"
#include "bench/workloads/tensors/load_settings.h"

namespace headrace::bench {

struct WeightsSettings {
  std::string source;
  std::string sharding;
  std::optional<int64_t> layers;
  std::optional<std::string> capture_digests;
  std::optional<std::string> reference_digests;
  LoadSettings load;
  CeilingSettings ceiling;
  std::optional<int> streamer_concurrency;

  void bind(Keys& keys);
};

}  // namespace headrace::bench
