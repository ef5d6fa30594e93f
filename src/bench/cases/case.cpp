#include "bench/cases/case.h"

#include "bench/support/batch_job.h"

namespace headrace::bench {

void CommonSettings::bind(Keys& keys) {
  using enum KeyType;
  const int processes = job_size();
  keys.group(kDataGroup);
  keys.add(source, "source", "A URL, a path or a generated fixture").as(kText);

  keys.group(kRanksGroup);
  keys.add(ranks, "ranks", "Processes that load at once")
      .by_default(std::to_string(processes))
      .between(1, kMaxRanks);
  keys.add(ranks_per_host, "ranks_per_host", "Treat each N ranks as one host (default: all)")
      .between(1, kMaxRanks);
  keys.add(launcher, "launcher",
           "What starts the ranks: this program, Ray, or the torchrun or Slurm job that it is part "
           "of",
           {"local", "ray", "job"})
      .by_default(processes > 1 ? "job" : "local");

  keys.group(kMeasuringGroup);
  keys.add(repeats, "repeats", "Timed runs of each arm").by_default("10").between(1, 10'000);
  keys.add(runs_per_worker, "runs_per_worker",
           "Timed runs, after one warm-up, before an arm gets new workers; more is quicker, but "
           "can raise false alarms")
      .by_default("1")
      .between(1, 10'000);
  keys.add(detect, "detect",
           "Take the repeats as a pilot, and add runs until they would show this slowdown")
      .as(kPercent)
      .between(3, 1000);
  keys.add(timeout, "timeout", "How long a worker may take for one step")
      .as(kSeconds)
      .by_default("10m");

  keys.group(kStoreGroup);
  keys.add(store, "store",
           "Where to stage a source that is not in a bucket: builtin, builtin-gcs, local or a "
           "bucket URL")
      .as(kText)
      .by_default("builtin");
  keys.add(profile, "profile", "The built-in store's model of latency and limits")
      .one_of({"loopback", "s3", "s3-dilated", "gcs"})
      .by_default("loopback");
  keys.add(faults, "faults", "Faults for the built-in store to inject").as(kText);
  keys.add(tls, "tls", "Serve the built-in store over TLS (default: false)");
  keys.add(page_cache, "page_cache", "Whether local files are cached before each run",
           {"warm", "cold"})
      .by_default("warm");
}

}  // namespace headrace::bench
