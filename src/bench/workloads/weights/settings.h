#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/workloads/tensors/load_settings.h"

namespace headrace::bench {

enum class Device { kCpu, kCuda };

struct WeightsSettings {
  std::string source;
  std::string sharding;
  std::optional<int64_t> layers;
  Device device = Device::kCpu;
  std::optional<std::string> capture_digests;
  std::optional<std::string> reference_digests;
  LoadSettings load;
  std::optional<int> streamer_concurrency;

  void bind(Keys& keys);
};

}  // namespace headrace::bench
