#include "bench/load_options.h"

#include <fmt/core.h>

#include "bench/json.h"

namespace headrace::bench {

std::vector<Key> load_keys() {
  using enum KeyType;
  std::vector<Key> keys{
      {"share", kBool, "Whether the ranks of a host share their reads", "true"},
      {"over_read_limit", kNumber, "Merge reads up to this multiple of the bytes needed"},
      {"read_size", kBytes, "The largest single request", "", {}, 4 * kKiB},
      {"requests_in_flight", kInteger, "For each rank", "", {}, 1, 4096},
      {"memory_budget", kBytes, "A rank's memory beyond its tensors", "", {}, kMiB},
  };
  for (Key& key : keys) key.per_arm = true;
  return keys;
}

LoadOptions load_options_from(const Params& params) {
  LoadOptions options;
  options.over_read_limit = params.find<double>("over_read_limit");
  options.read_size = params.find<int64_t>("read_size");
  options.requests_in_flight = params.find<int64_t>("requests_in_flight");
  options.memory_budget = params.find<int64_t>("memory_budget").value_or(options.memory_budget);
  return options;
}

std::optional<HostGroup> host_group(const WorkerSetup& setup, const Json& prepare_message) {
  if (setup.local_size == 1 || !setup.params.flag("share")) return std::nullopt;
  return HostGroup{fmt::format("{}-{}", prepare_message.at("token").get<std::string>(), setup.host),
                   setup.local_rank, setup.local_size};
}

Json slices_of(const Box& box) {
  Json slices = Json::array();
  for (size_t d = 0; d < box.shape.size(); ++d) {
    slices.push_back({box.origin[d], box.origin[d] + box.shape[d]});
  }
  return slices;
}

Box box_from_slices(const Json& slices) {
  Box box;
  for (const Json& range : slices) {
    box.origin.push_back(range[0]);
    box.shape.push_back(range[1].get<int64_t>() - box.origin.back());
  }
  return box;
}

}  // namespace headrace::bench
