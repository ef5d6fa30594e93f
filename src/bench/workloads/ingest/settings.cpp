#include "bench/workloads/ingest/settings.h"

namespace headrace::bench {
namespace {

std::vector<std::string> format_names() { return {"s3_url", "jpeg", "parquet", "tar", "auto"}; }

}  // namespace

std::string format_name(ImageFormat format) {
  return format_names().at(static_cast<size_t>(format));
}

void IngestSettings::bind(Keys& keys) {
  keys.group(kDataGroup);
  keys.add(source, "source",
           "Class folders, a table of URLs or shards at a URL or path, or images:N")
      .as(KeyType::kText)
      .by_default("images:5000");
  keys.add(format, "format", "How the images are stored and found", format_names())
      .by_default("auto");
  keys.add(limit, "limit", "Use only the first N images");
  keys.add(batch_size, "batch_size", "For each rank").by_default("32").between(1, 65'536);
  keys.add(transform, "transform",
           "A random crop and flip, a centre crop, a published recipe, or a function that returns "
           "yours")
      .one_of(
          {"train", "eval", "eval-bicubic", "resnet-v2", "deit", "dinov2", "clip", "FILE.py:NAME"})
      .by_default("train");
  keys.add(image_size, "image_size", "The side of the delivered images")
      .by_default("224")
      .between(8, 4096);
  keys.add(seed, "seed", "For the order and the crops").by_default("0").at_least(0);

  keys.group("Training");
  keys.add(consumer, "consumer",
           "What takes the batches: nothing, an emulated accelerator or real training",
           {"none", "sleep", "resnet50"})
      .by_default("none");
  keys.add(accelerator_rate, "accelerator_rate", "Images a second that `sleep` takes on each rank")
      .by_default("1786");
  keys.add(model, "model", "The torchvision classifier that `resnet50` trains")
      .by_default("resnet50");
  keys.add(validation_steps, "validation_steps",
           "Batches that `resnet50` validates on after each run")
      .by_default("4")
      .at_least(0);
  keys.add(nodes, "nodes",
           "Under Ray Train: whether CPU-only nodes, fixed or added on demand, feed GPU nodes")
      .one_of({"uniform", "mixed", "autoscaling"})
      .by_default("uniform");

  keys.group(kTuningGroup);
  keys.add(threads, "threads", "Decoding threads for each rank (default: its share of the cores)")
      .between(1, 1024)
      .per_arm();
  keys.add(workers, "workers",
           "A peer's workers or readers for each rank (default: by the store's latency)")
      .between(1, 1024)
      .per_arm();
  keys.add(scaled_decode, "scaled_decode",
           "Let Headrace decode large JPEGs at a reduced scale (default: false)")
      .per_arm();
  keys.add(manifest, "manifest", "Let Headrace start from a saved listing (default: false)")
      .per_arm();
  keys.add(trainer, "trainer", "Run the ranks under Ray Train, as the Ray Data loaders always do",
           {"none", "ray"})
      .by_default("none")
      .per_arm();
  keys.add(kill_at, "kill_at", "Kill a worker of Ray Train at this share of the epoch, such as 0.5")
      .between(0, 1)
      .per_arm();
}

}  // namespace headrace::bench
