#include "bench/weights/prepare.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/weights/source.h"
#include "tensor/sharding.h"

namespace headrace::bench {

void prepare_weights(const std::string& source, const StorageOptions& source_options,
                     const Location& destination, bool overwrite,
                     const WeightsPreparation& preparation, const std::stop_token& stop) {
  const bool wants_spec = !preparation.sharding_out.empty();
  if (wants_spec != (preparation.ranks != 0) || (!wants_spec && !preparation.sharding.empty())) {
    fail(ErrorKind::kUsage, "a sharding spec needs both --ranks and --sharding-out");
  }
  const auto layers =
      preparation.layers != 0 ? std::optional<int64_t>(preparation.layers) : std::nullopt;
  WeightsSource weights(source, layers, source_options, {stop});
  weights.include_companions();
  const std::string sharding = preparation.sharding.empty() ? "fsdp" : preparation.sharding;
  const ShardingSpec spec =
      wants_spec ? resolve_sharding(sharding, weights.index(), preparation.ranks) : ShardingSpec();

  // With the same folder on both sides there is nothing to copy, and only the spec is wanted.
  if (weights.is_generated() || weights.folder().child("").url() != destination.child("").url()) {
    for (const ObjectInfo& file : weights.files()) {
      const Location copy = destination.child(file.key);
      if (overwrite || !copy.store->stat(copy.key, {stop})) continue;
      fail(ErrorKind::kUsage, "{}: exists; choose another folder, or pass --overwrite", copy.url());
    }
    Progress progress;
    weights.write_to(destination, {}, progress);
    progress.clear();
    fmt::print("Wrote {} in {} files to {}\n", format_bytes(weights.file_bytes()),
               weights.files().size(), printable(destination.url()));
  }
  if (wants_spec) {
    write_file(preparation.sharding_out, format_sharding(spec));
    fmt::print("Wrote the {} spec for {} ranks to {}\n", sharding, preparation.ranks,
               preparation.sharding_out);
  }
}

}  // namespace headrace::bench
