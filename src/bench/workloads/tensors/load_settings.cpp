#include "bench/workloads/tensors/load_settings.h"

#include <fmt/format.h>

#include "base/error.h"
#include "bench/support/json.h"
#include "tensor/cast.h"

namespace headrace::bench {

void LoadSettings::bind(Keys& keys) {
  using enum KeyType;
  keys.group(kDataGroup);
  keys.add(device, "device", "Where the tensors lie", {"cpu", "cuda"}).by_default("cpu");
  keys.add(dtype, "dtype", "Convert floating-point tensors while loading, as to float16 or fp32");

  keys.group(kTuningGroup);
  keys.add(staged, "staged", "Make Headrace take a GPU's path on the CPU too (default: false)")
      .per_arm();
  keys.add(share, "share", "Whether the ranks of a host share their reads")
      .by_default("true")
      .per_arm();
  keys.add(over_read_limit, "over_read_limit",
           "Merge reads up to this multiple of the bytes needed")
      .per_arm();
  keys.add(read_size, "read_size", "The largest single request")
      .as(kBytes)
      .at_least(4 * kKiB)
      .per_arm();
  keys.add(requests_in_flight, "requests_in_flight", "For each rank").between(1, 4096).per_arm();
  keys.add(memory_budget, "memory_budget", "A rank's memory beyond its tensors")
      .as(kBytes)
      .at_least(kMiB)
      .per_arm();
}

LoadOptions LoadSettings::options() const {
  LoadOptions options;
  options.over_read_limit = over_read_limit;
  options.read_size = read_size;
  options.requests_in_flight = requests_in_flight;
  if (memory_budget) options.memory_budget = *memory_budget;
  return options;
}

DType LoadSettings::held_as(DType stored) const {
  if (!dtype || name_of(stored).find("float") == std::string_view::npos) return stored;
  if (!can_cast(stored)) {
    fail(ErrorKind::kUsage, "the source holds {}, which cannot be converted; leave `dtype` out",
         name_of(stored));
  }
  return parse_cast_dtype(*dtype);
}

void LoadSettings::complete() {
  if (dtype) dtype = name_of(with_context("dtype", [&] { return parse_cast_dtype(*dtype); }));
}

std::string LoadSettings::description() const {
  std::string text = dtype ? ", converted to " + *dtype : "";
  if (device == Device::kCuda) return text + ", on GPUs";
  return staged ? text + ", staged as for a GPU" : text;
}

std::optional<HostGroup> LoadSettings::host_group(const WorkerSetup& setup,
                                                  const Json& prepare_message) const {
  if (setup.local_size == 1 || !share) return std::nullopt;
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
