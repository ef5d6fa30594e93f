#include "bench/workload.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "bench/cluster/job.h"

namespace headrace::bench {
namespace {

std::vector<Key> common_keys() {
  using enum KeyType;
  const int processes = job_size();
  return {
      {"source", kText, "A URL, a path or a generated fixture"},
      {"ranks",
       kInteger,
       "Processes that load at once",
       std::to_string(processes),
       {},
       1,
       kMaxRanks},
      {"ranks_per_host",
       kInteger,
       "Treat each N ranks as one host (default: all)",
       "",
       {},
       1,
       kMaxRanks},
      {"launcher",
       kWord,
       "What starts the ranks: this program, Ray, or the torchrun or Slurm job that it is part of",
       processes > 1 ? "job" : "local",
       {"local", "ray", "job"}},
      {"repeats", kInteger, "Timed runs of each arm", "10", {}, 1, 10'000},
      {"runs_per_worker",
       kInteger,
       "Timed runs, after one warm-up, before an arm gets new workers",
       "10",
       {},
       1,
       10'000},
      {"store", kText,
       "Where to stage a source that is not in a bucket: builtin, builtin-gcs, local or a bucket "
       "URL",
       "builtin"},
      {"profile",
       kWord,
       "The built-in store's model of latency and limits",
       "loopback",
       {"loopback", "s3", "s3-dilated", "gcs"}},
      {"faults", kText, "Faults for the built-in store to inject"},
      {"tls", kBool, "Serve the built-in store over TLS (default: false)"},
      {"page_cache",
       kWord,
       "Whether local files are cached before each run",
       "warm",
       {"warm", "cold"}},
      {"timeout", kSeconds, "How long a worker may take for one step", "10m"},
  };
}

template <typename Named>
const Named& find_named(const std::vector<Named>& all, std::string_view name,
                        std::string_view what) {
  std::vector<std::string> names;
  for (const Named& each : all) {
    if (normalize_key(each.name) == normalize_key(name)) return each;
    names.push_back(each.name);
  }
  if (trim(name).empty()) fail(ErrorKind::kUsage, "no {}; choose from {}", what, join(names, ", "));
  fail(ErrorKind::kUsage, "unknown {} '{}'; {}", what, name, suggestion(trim(name), names));
}

}  // namespace

const std::vector<Workload>& workloads() {
  static const std::vector<Workload> all{
      weights_workload(),
      checkpoint_workload(),
      ingest_workload(),
  };
  return all;
}

const Workload& find_workload(std::string_view name) {
  return find_named(workloads(), name, "workload");
}

const Loader& find_loader(const Workload& workload, std::string_view name) {
  return find_named(workload.loaders, name, "loader");
}

std::vector<Key> keys_of(const Workload& workload) {
  std::vector<Key> keys = common_keys();
  for (const Key& key : workload.keys) {
    if (const auto common = std::ranges::find(keys, key.name, &Key::name); common != keys.end()) {
      *common = key;
    } else {
      keys.push_back(key);
    }
  }
  return keys;
}

}  // namespace headrace::bench
