#include "tensor/identity.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "url_text.h"

namespace headrace::python {
namespace {

using namespace nb::literals;
using IdentityTuple = std::tuple<UrlText, uint64_t, uint64_t, bool>;

IdentityTuple identity_tuple(const Checkpoint& checkpoint) {
  const auto [url, layout, copy, remote] = identify(checkpoint);
  return {UrlText{url}, layout, copy, remote};
}

Sameness compare_tuples(const std::vector<std::tuple<std::string, int, IdentityTuple>>& tuples) {
  std::vector<OpenedBy> ranks;
  ranks.reserve(tuples.size());
  for (const auto& [rank, host, identity] : tuples) {
    const auto& [url, layout, copy, remote] = identity;
    ranks.push_back({rank, host, {url, layout, copy, remote}});
  }
  return compare_identities(ranks);
}

uint64_t hash_samples_interruptibly(const Checkpoint& checkpoint, IoCounters& counters) {
  uint64_t hash = 0;
  run_interruptibly(
      [&](std::stop_token stop) { hash = hash_samples(checkpoint, {std::move(stop), &counters}); });
  return hash;
}

}  // namespace

void bind_identity(nb::module_& module) {
  nb::enum_<Sameness>(module, "Sameness")
      .value("SAME_OBJECTS", Sameness::kSameObjects)
      .value("SAME_LOCAL_FILES", Sameness::kSameLocalFiles)
      .value("COPIES", Sameness::kCopies);
  module.def("identify", identity_tuple, "checkpoint"_a);
  module.def("compare_identities", compare_tuples, "ranks"_a,
             "Takes the name, host and identity of each rank.");
  module.def("hash_samples", hash_samples_interruptibly, "checkpoint"_a, "counters"_a);
}

}  // namespace headrace::python
