#include "bench/workloads/checkpoint/settings.h"

#include "base/error.h"
#include "bench/support/batch_job.h"

namespace headrace::bench {
namespace {

constexpr int kDefaultRanks = 8;

}  // namespace

void CheckpointSettings::bind(Keys& keys) {
  const auto add_count = [&](std::optional<int>& field, const char* name, const char* help) {
    keys.add(field, name, help).between(1, kMaxRanks);
  };
  keys.group(kDataGroup);
  keys.add(source, "source", "model:NAME, or the URL or path of a checkpoint to load")
      .as(KeyType::kText)
      .by_default("model:small");
  keys.add(layers, "layers", "Shrink a generated model to this many layers");
  keys.add(operation, "operation", "What to time", {"load", "save"}).by_default("load");
  keys.add(async_save, "async_save", "Copy the state, then save it in the background")
      .by_default("false");

  keys.group(kRanksGroup);
  keys.add(measured.strategy, "strategy", "How the state is held and stored")
      .one_of(strategy_names())
      .by_default("fsdp-sharded");
  add_count(measured.ranks, "ranks", "Processes that load or save (default: 8, or 1 for single)");
  add_count(measured.tp, "tp",
            "Tensor-parallel ranks of a tp-dp strategy (default: half of the ranks)");
  add_count(measured.dp, "dp", "Data-parallel ranks of a tp-dp strategy");
  keys.add(sharding, "sharding", "What TP cuts: the Llama plan, or every last dimension")
      .one_of({"tp", "tp-inner"})
      .by_default("tp");

  keys.group("Resharding");
  keys.add(setup.strategy, "setup_strategy",
           "The strategy that wrote the checkpoint (default: the same)")
      .one_of(strategy_names());
  add_count(setup.ranks, "setup_ranks", "The ranks that wrote the checkpoint (default: the same)");
  add_count(setup.tp, "setup_tp", "Their tensor-parallel ranks");
  add_count(setup.dp, "setup_dp", "Their data-parallel ranks");

  load.bind(keys);
  ceiling.bind(keys);
  keys.add(max_gap_size, "max_gap_size", "The largest gap that s3connector reads over")
      .as(KeyType::kBytes)
      .at_least(0)
      .per_arm();
}

void CheckpointSettings::complete() {
  const bool generated = model_from_source(source).has_value();
  if (saves() && !generated) {
    fail(ErrorKind::kUsage,
         "a save writes generated state; make the source model:NAME, and give your bucket as "
         "`store`");
  }
  load.complete();
  if (saves() && load.dtype) {
    fail(ErrorKind::kUsage,
         "a save converts nothing; leave `dtype` out, and give `staged: true` for the path that a "
         "GPU takes");
  }
  measured.complete(job_size() > 1 ? job_size() : kDefaultRanks, "");
  if (async_save && (!saves() || measured.layout().strategy.format != Format::kDcp)) {
    fail(ErrorKind::kUsage, "`async_save` needs `operation: save` and a sharded strategy");
  }
  if (setup == LayoutSettings()) {
    if (generated && !saves()) setup = measured;
    return;
  }
  if (saves() || !generated) {
    fail(ErrorKind::kUsage,
         "the setup_ keys say how a generated checkpoint is written before it is loaded; leave "
         "them out of a save, and when the source is a checkpoint");
  }
  if (!setup.strategy) setup.strategy = measured.strategy;
  setup.complete(measured.layout().ranks(), "setup_");
}

}  // namespace headrace::bench
