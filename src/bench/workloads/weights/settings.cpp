#include "bench/workloads/weights/settings.h"

namespace headrace::bench {

void WeightsSettings::bind(Keys& keys) {
  using enum KeyType;
  keys.group(kDataGroup);
  keys.add(source, "source", "Safetensors at a URL or path, or model:NAME")
      .as(kText)
      .by_default("model:small");
  keys.add(sharding, "sharding", "replicated, fsdp, tp-inner, tp or a spec file")
      .by_default("fsdp");
  keys.add(layers, "layers", "Shrink a generated model to this many layers");

  keys.group(kMeasuringGroup);
  keys.add(capture_digests, "capture_digests", "A folder to write each host's SHA-256 digests to")
      .as(kText);
  keys.add(reference_digests, "reference_digests", "A folder of digests to verify against")
      .as(kText);

  load.bind(keys);
  ceiling.bind(keys);
  keys.add(streamer_concurrency, "streamer_concurrency", "Readers of the streamer arm")
      .between(1, 1024)
      .per_arm();
}

}  // namespace headrace::bench
