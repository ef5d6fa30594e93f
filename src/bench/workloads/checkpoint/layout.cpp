#include "bench/workloads/checkpoint/layout.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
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
    Strategy{"hsdp", Parallelism::kHsdp, Format::kDcp},
    Strategy{"pp", Parallelism::kPipeline, Format::kDcp},
    Strategy{"ep", Parallelism::kExperts, Format::kDcp},
};

/// A dimension of the mesh other than `dp`.
struct MeshDimension {
  std::string_view key;
  std::string_view label;
  std::string_view meaning;
  std::string_view strategies;  ///< For the user who needs one that has it.
  std::optional<int> LayoutSettings::* setting;
  int Layout::* size;
};

constexpr MeshDimension kTensorDimension{
    "tp", "TP", "tensor parallelism", "a tp-dp strategy", &LayoutSettings::tp, &Layout::tp};
constexpr MeshDimension kPipelineDimension{"pp",       "PP", "pipeline", "pp", &LayoutSettings::pp,
                                           &Layout::pp};
constexpr MeshDimension kExpertDimension{
    "ep", "EP", "expert parallelism", "ep", &LayoutSettings::ep, &Layout::ep};
constexpr MeshDimension kReplicaDimension{
    "replicas", "replicas", "replicas", "hsdp", &LayoutSettings::replicas, &Layout::replicas};

/// The first is the strategy's own; any other is 1 unless the user gives it.
std::vector<MeshDimension> dimensions_of(Parallelism parallelism) {
  switch (parallelism) {
    case Parallelism::kTpDp:
      return {kTensorDimension};
    case Parallelism::kHsdp:
      return {kReplicaDimension, kTensorDimension};
    case Parallelism::kPipeline:
      return {kPipelineDimension, kTensorDimension};
    case Parallelism::kExperts:
      return {kExpertDimension, kPipelineDimension};
    default:
      return {};
  }
}

Strategy strategy_named(const std::string& name) {
  const auto* found = std::ranges::find(kStrategies, name, &Strategy::name);
  if (found == kStrategies.end()) fail(ErrorKind::kInvalidData, "unknown strategy '{}'", name);
  return *found;
}

/// Narrows one dimension of `box` to part `index` of `parts`, with the sizes of torch.chunk.
void cut_box(Box& box, int dimension, int parts, int index) {
  const int64_t size = box.shape[dimension];
  const int64_t step = ceil_div(size, int64_t{parts});
  const int64_t begin = std::min(step * index, size);
  box.origin[dimension] += begin;
  box.shape[dimension] = std::min(step, size - begin);
}

void refuse_other_dimensions(const LayoutSettings& settings, const Strategy& strategy,
                             std::string_view prefix) {
  const std::vector<MeshDimension> own = dimensions_of(strategy.parallelism);
  for (const MeshDimension& each :
       {kTensorDimension, kPipelineDimension, kExpertDimension, kReplicaDimension}) {
    if ((settings.*each.setting).value_or(1) == 1) continue;
    if (std::ranges::count(own, each.key, &MeshDimension::key) != 0) continue;
    fail(ErrorKind::kUsage, "{} has no {}; leave `{}{}` out, or choose {}", strategy.name,
         each.meaning, prefix, each.key, each.strategies);
  }
}

}  // namespace

std::string_view name_of(Parallelism parallelism) {
  constexpr std::array kNames{"none", "ddp", "fsdp", "tp-dp", "hsdp", "pp", "ep"};
  return kNames.at(static_cast<size_t>(parallelism));
}

std::vector<std::string> strategy_names() {
  std::vector<std::string> names;
  names.reserve(kStrategies.size());
  for (const Strategy& strategy : kStrategies) names.emplace_back(strategy.name);
  return names;
}

std::optional<Box> Layout::box_of(const Shape& shape, const TensorPlace& place, int rank) const {
  if (rank / (ranks() / pp) != place.stage) return std::nullopt;
  Box box = Box::whole(shape);
  if (shape.empty() || strategy.parallelism == Parallelism::kDdp) return box;
  rank %= dp * ep * tp;
  if (place.expert_fsdp_dimension) {
    cut_box(box, 0, ep, rank % ep);
    cut_box(box, *place.expert_fsdp_dimension, dp, rank / ep);
    return box;
  }
  if (place.tp_dimension) cut_box(box, *place.tp_dimension, tp, rank % tp);
  // For all but the experts, the ranks of an EP group are data-parallel too.
  if (dp > 1) cut_box(box, 0, dp * ep, rank / tp);
  return box;
}

std::string Layout::description() const {
  std::vector<std::string> sizes;
  for (const MeshDimension& each : dimensions_of(strategy.parallelism)) {
    if (sizes.empty() || this->*each.size > 1) {
      sizes.push_back(fmt::format("{} {}", each.label, this->*each.size));
    }
  }
  if (sizes.empty()) return fmt::format("{} on {}", strategy.name, counted(ranks(), "rank"));
  return fmt::format("{} on {} x DP {}", strategy.name, join(sizes, " x "), dp);
}

std::string Layout::short_name() const {
  std::string name = fmt::format("{}-{}x{}", strategy.name, tp, dp);
  for (const MeshDimension& each : {kPipelineDimension, kExpertDimension, kReplicaDimension}) {
    if (this->*each.size > 1) name += fmt::format("-{}{}", each.key, this->*each.size);
  }
  return name;
}

void LayoutSettings::complete(int usual_ranks, std::string_view prefix,
                              std::string_view ranks_key) {
  const Strategy chosen = strategy_named(strategy.value());
  refuse_other_dimensions(*this, chosen, prefix);
  const std::vector<MeshDimension> dimensions = dimensions_of(chosen.parallelism);
  // A strategy with no dimension of its own has a TP of 1.
  const MeshDimension first = dimensions.empty() ? kTensorDimension : dimensions.front();
  if (first.key != "tp" || dimensions.empty()) tp = tp.value_or(1);
  std::optional<int>& own = this->*first.setting;
  std::string product = fmt::format("`{0}{1}` times `{0}dp`", prefix, first.key);
  int64_t second = 1;
  if (dimensions.size() > 1) {
    std::optional<int>& given = this->*dimensions[1].setting;
    given = given.value_or(1);
    second = *given;
    if (second > 1) product += fmt::format(" times `{}{}`", prefix, dimensions[1].key);
  }

  if (chosen.parallelism == Parallelism::kNone) usual_ranks = 1;
  const int64_t total = ranks ? *ranks : own && dp ? second * *own * *dp : usual_ranks;
  if (chosen.parallelism == Parallelism::kNone && total != 1) {
    fail(ErrorKind::kUsage, "single has one rank; leave `{}{}` out, or choose ddp", prefix,
         ranks_key);
  }
  if (total > kMaxRanks) fail(ErrorKind::kUsage, "{} ranks are more than {}", total, kMaxRanks);
  const int rest = static_cast<int>(total / second);
  if (!own && !dp && chosen.parallelism == Parallelism::kHsdp && rest % 2 == 0) own = 2;
  if (!own) own = std::max(rest / dp.value_or(rest > 2 && rest % 2 == 0 ? 2 : 1), 1);
  if (second * *own * dp.value_or(rest / *own) != total) {
    fail(ErrorKind::kUsage,
         "{1} must make the {2} ranks of {3}; give any two of `{0}{4}`, `{0}{5}` and `{0}dp`",
         prefix, product, total, chosen.name, ranks_key, first.key);
  }
  ranks = static_cast<int>(total);
  dp = rest / *own;
}

Layout LayoutSettings::layout() const {
  Layout layout{.strategy = strategy_named(strategy.value()), .dp = dp.value()};
  for (const MeshDimension& each : dimensions_of(layout.strategy.parallelism)) {
    layout.*each.size = (this->*each.setting).value();
  }
  return layout;
}

}  // namespace headrace::bench
