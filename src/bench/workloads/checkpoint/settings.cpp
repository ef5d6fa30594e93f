#include "bench/workloads/checkpoint/settings.h"

#include "base/error.h"
#include "bench/support/batch_job.h"

namespace headrace::bench {
namespace {

int usual_checkpoint_ranks() { return job_size() > 1 ? job_size() : 8; }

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
  keys.add(precision, "precision",
           "Of generated state: all in the model's dtype (the default), with float32 moments and "
           "master weights, or all float32",
           {"model", "mixed", "float32"});
  keys.add(operation, "operation", "What to time", {"load", "save"}).by_default("load");
  keys.add(async_save, "async_save", "Copy the state, then save it in the background")
      .by_default("false");

  keys.group(kRanksGroup);
  keys.add(measured.strategy, "strategy", "How the state is held and stored")
      .one_of(strategy_names())
      .by_default("fsdp-sharded");
  add_count(measured.ranks, "ranks", "Processes that load or save (default: 8, or 1 for single)");
  add_count(measured.tp, "tp", "Tensor-parallel ranks (default for tp-dp: half of the ranks)");
  add_count(measured.dp, "dp", "The ranks over which FSDP shards, beside another parallelism");
  add_count(measured.pp, "pp", "Pipeline stages (default for pp: half of the ranks)");
  add_count(measured.ep, "ep", "Expert-parallel ranks of ep (default: half of the ranks)");
  add_count(measured.replicas, "replicas", "Copies of the sharded state in hsdp (default: 2)");
  add_count(job_ranks, "job_ranks", "Load one host's share, `ranks` ranks, of a job of this many");
  keys.add(host, "host", "Which host of that job (default: 0)").between(0, kMaxRanks);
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
  add_count(setup.pp, "setup_pp", "Their pipeline stages");
  add_count(setup.ep, "setup_ep", "Their expert-parallel ranks");
  add_count(setup.replicas, "setup_replicas", "Their replicas");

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
  if (precision != Precision::kModel && !generated) {
    fail(ErrorKind::kUsage,
         "`precision` shapes generated state; to convert a checkpoint as it loads, give `dtype`");
  }
  if (job_ranks) {
    complete_share();
  } else if (host) {
    fail(ErrorKind::kUsage, "`host` picks a part of a larger job; give its size as `job_ranks`");
  } else {
    measured.complete(usual_checkpoint_ranks(), "");
  }
  if (async_save && (!saves() || measured.layout().strategy.format != Format::kDcp)) {
    fail(ErrorKind::kUsage, "`async_save` needs `operation: save` and a sharded strategy");
  }
  complete_setup();
  if (job_ranks && generated && setup.layout().strategy.format != Format::kDcp) {
    fail(ErrorKind::kUsage,
         "one host's share is generated as DCP; make `setup_strategy` a sharded one");
  }
}

void CheckpointSettings::complete_share() {
  if (saves()) {
    fail(ErrorKind::kUsage,
         "one host cannot finish a checkpoint alone; leave `job_ranks` out of a save");
  }
  const int running = measured.ranks.value_or(usual_checkpoint_ranks());
  measured.ranks = job_ranks;
  measured.complete(*job_ranks, "", "job_ranks");
  measured.ranks = running;
  if ((host.value_or(0) + 1) * running > *job_ranks) {
    fail(ErrorKind::kUsage, "a job of {} ranks has no host {} of {} ranks; lower `host` or `ranks`",
         *job_ranks, host.value_or(0), running);
  }
}

void CheckpointSettings::complete_setup() {
  const bool generated = model_from_source(source).has_value();
  if (setup == LayoutSettings()) {
    if (!generated || saves()) return;
    setup = measured;
    setup.ranks = measured.layout().ranks();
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
