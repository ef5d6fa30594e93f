#include "bench/workloads/workload.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace headrace::bench {
namespace {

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
      train_workload(),
  };
  return all;
}

const Workload* known_workload(std::string_view name) {
  const auto found = std::ranges::find(workloads(), name, &Workload::name);
  return found == workloads().end() ? nullptr : &*found;
}

const Workload& find_workload(std::string_view name) {
  return find_named(workloads(), name, "workload");
}

const Loader& find_loader(const Workload& workload, std::string_view name) {
  return find_named(workload.loaders, name, "loader");
}

std::vector<Key> keys_of(const Workload& workload) {
  std::vector<Key> keys = keys_in<CommonSettings>();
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
