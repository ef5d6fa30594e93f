#include "bench/workloads/checkpoint/layout.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/units.h"
#include "bench/cases/case.h"

namespace headrace::bench {
namespace {

constexpr std::array kStrategies{
    Strategy{"single", Parallelism::kNone, Format::kTorchSave},
    Strategy{"ddp", Parallelism::kDdp, Format::kTorchSave},
    Strategy{"fsdp-full", Parallelism::kFsdp, Format::kTorchSave},
    Strategy{"fsdp-sharded", Parallelism::kFsdp, Format::kDcp},
    Strategy{"tp-dp-full", Parallelism::kTpDp, Format::kTorchSave},
    Strategy{"tp-dp-sharded", Parallelism::kTpDp, Format::kDcp},
};

Strategy strategy_named(const std::string& name) {
  const auto* found = std::ranges::find(kStrategies, name, &Strategy::name);
  if (found == kStrategies.end()) fail(ErrorKind::kInvalidData, "unknown strategy '{}'", name);
  return *found;
}

/// Narrows one dimension of `box` to part `index` of `parts`, with the sizes of torch.chunk.
void cut_box(Box& box, int dimension, int64_t parts, int64_t index) {
  const int64_t size = box.shape[dimension];
  const int64_t step = ceil_div(size, parts);
  const int64_t begin = std::min(step * index, size);
  box.origin[dimension] += begin;
  box.shape[dimension] = std::min(step, size - begin);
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

void LayoutSettings::complete(int usual_ranks, std::string_view prefix) {
  const Strategy chosen = strategy_named(strategy.value());
  if (chosen.parallelism != Parallelism::kTpDp) {
    if (tp.value_or(1) != 1) {
      fail(ErrorKind::kUsage,
           "{} has no tensor parallelism; leave `{}tp` out, or choose a tp-dp strategy",
           chosen.name, prefix);
    }
    tp = 1;
  }
  if (chosen.parallelism == Parallelism::kNone) usual_ranks = 1;
  const int total = ranks.value_or(tp && dp ? *tp * *dp : usual_ranks);
  if (chosen.parallelism == Parallelism::kNone && total != 1) {
    fail(ErrorKind::kUsage, "single has one rank; leave `{}ranks` out, or choose ddp", prefix);
  }
  if (total > kMaxRanks) fail(ErrorKind::kUsage, "{} ranks are more than {}", total, kMaxRanks);
  if (!tp) tp = std::max(total / dp.value_or(total > 2 && total % 2 == 0 ? 2 : 1), 1);
  if (*tp * dp.value_or(total / *tp) != total) {
    fail(ErrorKind::kUsage,
         "`{0}tp` times `{0}dp` must make the {1} ranks of {2}; give any two of "
         "`{0}ranks`, `{0}tp` and `{0}dp`",
         prefix, total, chosen.name);
  }
  ranks = total;
  dp = total / *tp;
}

Layout LayoutSettings::layout() const {
  return {strategy_named(strategy.value()), dp.value(), tp.value()};
}

}  // namespace headrace::bench
