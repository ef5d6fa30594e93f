#include "bench/workloads/train/settings.h"

#include "base/error.h"
#include "base/text.h"
#include "bench/staging/stage.h"
#include "bench/workloads/checkpoint/settings.h"
#include "bench/workloads/ingest/settings.h"
#include "bench/workloads/workload.h"

namespace headrace::bench {
namespace {

Params defaults_among(const std::vector<Key>& keys) {
  Params params;
  for (const Key& key : keys) {
    if (!key.default_value.empty()) params.values[key.name] = key.parse(key.default_value);
  }
  return params;
}

}  // namespace

void TrainSettings::bind(Keys& keys) {
  keys.group(kDataGroup);
  keys.add(source, "source", "The images: class folders or shards at a path, or images:N")
      .as(KeyType::kText)
      .by_default("images:768");
  keys.add(model, "model", "The generated model whose state is saved, such as small or llama3-8b")
      .by_default("mini");
  keys.add(layers, "layers", "Shrink the model to this many layers");

  keys.group("Training");
  keys.add(accelerator_rate, "accelerator_rate",
           "Images a second that the emulated accelerator of each rank takes")
      .by_default("400");
  keys.add(saves, "saves", "Checkpoints that a run saves, evenly spaced over its epoch")
      .by_default("1")
      .between(1, 1000);
  keys.add(keep, "keep", "Checkpoints that stay; older ones are removed").by_default("2");

  keys.group(kTuningGroup);
  keys.add(async_save, "async_save", "Copy the state, then save it in the background")
      .by_default("true")
      .per_arm();
}

std::vector<Key> train_keys() {
  std::vector<Key> keys = keys_in<TrainSettings>();
  const std::vector<Key> ingest = keys_in<IngestSettings>();
  for (const char* name :
       {"format", "limit", "batch_size", "transform", "image_size", "seed", "threads", "workers"}) {
    keys.push_back(find_key(ingest, name));
  }
  const std::vector<Key> common = keys_in<CommonSettings>();
  // A run takes seconds, and so does the start of its workers.
  keys.emplace_back(find_key(common, "repeats")).default_value = "2";
  keys.emplace_back(find_key(common, "runs_per_worker")).default_value = "2";
  Key& profile = keys.emplace_back(find_key(common, "profile"));
  profile.default_value.clear();
  profile.help += " (default: s3)";
  return keys;
}

void complete_train_case(Case& point) {
  point.common = settings_from<CommonSettings>(point.params);
  const bool chosen = !point.common.profile.empty();
  const auto use = [&](const char* profile) {
    point.change<CommonSettings>([&](CommonSettings& common) { common.profile = profile; });
  };
  if (!chosen) use("loopback");
  const Placement placement = placement_of(point);
  if (!chosen && placement == Placement::kBuiltin) use("s3");
  if (placement == Placement::kInPlace) {
    fail(ErrorKind::kUsage,
         "train writes checkpoints beside its images, and never to a source; give local or "
         "generated images, and your bucket as `store`");
  }
}

Case images_case_of(const Case& point) {
  const Workload& ingest = find_workload("ingest");
  Case images = point;
  images.params = with_overrides(defaults_among(ingest.keys), point.params);
  if (ingest.complete != nullptr) ingest.complete(images);
  return images;
}

Params state_params_of(const Case& point) {
  const auto train = settings_from<TrainSettings>(point.params);
  Params params = defaults_among(keys_in<CheckpointSettings>());
  change_settings<CheckpointSettings>(params, [&](CheckpointSettings& state) {
    state.source = (lowercase(train.model).starts_with("model:") ? "" : "model:") + train.model;
    state.layers = train.layers;
    state.measured.ranks = point.ranks();
    state.complete();
  });
  return with_overrides(point.params, std::move(params));
}

}  // namespace headrace::bench
