#include "bench/checkpoint/layout.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/units.h"
#include "bench/cluster/job.h"
#include "bench/models.h"
#include "bench/suite.h"

namespace headrace::bench {
namespace {

constexpr int64_t kDefaultRanks = 8;

constexpr std::array kStrategies{
    Strategy{"single", Parallelism::kNone, Format::kTorchSave},
    Strategy{"ddp", Parallelism::kDdp, Format::kTorchSave},
    Strategy{"fsdp-full", Parallelism::kFsdp, Format::kTorchSave},
    Strategy{"fsdp-sharded", Parallelism::kFsdp, Format::kDcp},
    Strategy{"tp-dp-full", Parallelism::kTpDp, Format::kTorchSave},
    Strategy{"tp-dp-sharded", Parallelism::kTpDp, Format::kDcp},
};

Strategy strategy_from(const Params& params, const std::string& prefix) {
  return *std::ranges::find(kStrategies, params.text(prefix + "strategy"), &Strategy::name);
}

/// Narrows one dimension of `box` to part `index` of `parts`, with the sizes of torch.chunk.
void cut_box(Box& box, int dimension, int64_t parts, int64_t index) {
  const int64_t size = box.shape[dimension];
  const int64_t step = ceil_div(size, parts);
  const int64_t begin = std::min(step * index, size);
  box.origin[dimension] += begin;
  box.shape[dimension] = std::min(step, size - begin);
}

/// `usual_ranks` applies unless the keys settle the number.
Layout settle_layout(const Params& params, const std::string& prefix, int64_t usual_ranks) {
  const Strategy strategy = strategy_from(params, prefix);
  auto tp = params.find<int64_t>(prefix + "tp");
  const auto dp = params.find<int64_t>(prefix + "dp");
  if (strategy.parallelism != Parallelism::kTpDp) {
    if (tp.value_or(1) != 1) {
      fail(ErrorKind::kUsage,
           "{} has no tensor parallelism; leave `{}tp` out, or choose a tp-dp "
           "strategy",
           strategy.name, prefix);
    }
    tp = 1;
  }
  if (strategy.parallelism == Parallelism::kNone) usual_ranks = 1;
  const int64_t ranks =
      params.find<int64_t>(prefix + "ranks").value_or(tp && dp ? *tp * *dp : usual_ranks);
  if (strategy.parallelism == Parallelism::kNone && ranks != 1) {
    fail(ErrorKind::kUsage, "single has one rank; leave `{}ranks` out, or choose ddp", prefix);
  }
  if (ranks > kMaxRanks) fail(ErrorKind::kUsage, "{} ranks are more than {}", ranks, kMaxRanks);
  if (!tp) tp = std::max<int64_t>(ranks / dp.value_or(ranks > 2 && ranks % 2 == 0 ? 2 : 1), 1);
  if (*tp * dp.value_or(ranks / *tp) != ranks) {
    fail(ErrorKind::kUsage,
         "`{0}tp` times `{0}dp` must make the {1} ranks of {2}; give any two of "
         "`{0}ranks`, `{0}tp` and `{0}dp`",
         prefix, ranks, strategy.name);
  }
  return {strategy, static_cast<int>(ranks / *tp), static_cast<int>(*tp)};
}

}  // namespace

std::string_view name_of(Parallelism parallelism) {
  constexpr std::array kNames{"none", "ddp", "fsdp", "tp-dp"};
  return kNames.at(static_cast<size_t>(parallelism));
}

std::vector<std::string> strategy_names() {
  std::vector<std::string> names;
  names.reserve(kStrategies.size());
  for (const Strategy& strategy : kStrategies) names.emplace_back(strategy.name);
  return names;
}

Layout Layout::from(const Params& params, const std::string& prefix) {
  return {strategy_from(params, prefix), static_cast<int>(params.integer(prefix + "dp")),
          static_cast<int>(params.integer(prefix + "tp"))};
}

void Layout::write_to(Params& params, const std::string& prefix) const {
  params.values[prefix + "strategy"] = std::string(strategy.name);
  params.values[prefix + "ranks"] = int64_t{ranks()};
  params.values[prefix + "dp"] = int64_t{dp};
  params.values[prefix + "tp"] = int64_t{tp};
}

Box Layout::box_of(const Shape& shape, std::optional<int> tp_dimension, int rank) const {
  Box box = Box::whole(shape);
  if (shape.empty() || strategy.parallelism == Parallelism::kDdp) return box;
  if (tp_dimension) cut_box(box, *tp_dimension, tp, rank % tp);
  cut_box(box, 0, dp, rank / tp);
  return box;
}

std::string Layout::description() const {
  if (strategy.parallelism == Parallelism::kTpDp) {
    return fmt::format("{} on TP {} x DP {}", strategy.name, tp, dp);
  }
  return fmt::format("{} on {}", strategy.name, counted(ranks(), "rank"));
}

void complete_layouts(Params& params) {
  const Layout layout = settle_layout(params, "", job_size() > 1 ? job_size() : kDefaultRanks);
  layout.write_to(params);

  const bool has_setup_keys = std::ranges::any_of(
      params.values, [](const auto& entry) { return entry.first.starts_with(kSetupPrefix); });
  if (params.text("operation") == "save" || !model_from_source(params.text("source"))) {
    if (!has_setup_keys) return;
    fail(ErrorKind::kUsage,
         "the setup_ keys say how a generated checkpoint is written before it "
         "is loaded; leave them out of a save, and when the source is a checkpoint");
  }
  if (!has_setup_keys) return layout.write_to(params, kSetupPrefix);
  params.values.try_emplace("setup_strategy", std::string(layout.strategy.name));
  settle_layout(params, kSetupPrefix, layout.ranks()).write_to(params, kSetupPrefix);
}

}  // namespace headrace::bench
