#include "bench/workloads/checkpoint/placement.h"

#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "tensor/sharding.h"

namespace headrace::bench {
namespace {

/// A number in a dotted name, such as the 3 of "model.layers.3.mlp.weight".
struct NumberInName {
  int64_t number = 0;
  std::string name_without;
};

std::optional<NumberInName> number_after(std::initializer_list<std::string_view> words,
                                         std::string_view name) {
  std::vector<std::string> parts = split(name, '.');
  for (auto part = parts.begin() + 1; part < parts.end(); ++part) {
    if (std::ranges::count(words, part[-1]) == 0) continue;
    int64_t number = 0;
    const char* end = part->data() + part->size();
    const auto [stop, error] = std::from_chars(part->data(), end, number);
    if (error != std::errc() || stop != end) continue;
    parts.erase(part);
    return NumberInName{number, join(parts, ".")};
  }
  return std::nullopt;
}

std::optional<NumberInName> layer_in(std::string_view name) {
  return number_after({"layers", "layer", "blocks", "h"}, name);
}

/// Stages take equal runs of layers; the first also has the embeddings, and the last all else.
void assign_stages(std::map<std::string, TensorPlace>& places, int stages) {
  std::set<int64_t> layers;
  for (const auto& [name, place] : places) {
    if (const auto layer = layer_in(name)) layers.insert(layer->number);
  }
  if (std::ssize(layers) < stages) {
    fail(ErrorKind::kUsage,
         "a pipeline of {} stages needs as many layers, and this state has {}; "
         "lower `pp`",
         stages, layers.size());
  }
  for (auto& [name, place] : places) {
    if (const auto layer = layer_in(name)) {
      const int64_t before = std::distance(layers.begin(), layers.find(layer->number));
      place.stage = static_cast<int>(before * stages / std::ssize(layers));
    } else {
      place.stage = name.find("embed") != std::string::npos ? 0 : stages - 1;
    }
  }
}

bool is_stack_of_experts(const std::string& name, const Shape& shape) {
  return shape.size() == 3 && std::ranges::count(split(name, '.'), "experts") != 0;
}

/// The experts themselves while a rank has enough of them, and then their rows.
int fsdp_dimension_of_experts(const std::string& name, const Shape& shape, const Layout& layout) {
  if (shape[0] % layout.ep != 0) {
    fail(ErrorKind::kUsage, "{} has {}; choose an `ep` that divides them", name,
         counted(shape[0], "expert"));
  }
  if (shape[0] / layout.ep % layout.dp == 0) return 0;
  if (shape[1] % layout.dp == 0) return 1;
  fail(ErrorKind::kUsage, "{} is {}; choose a `dp` that divides a rank's experts, or their rows",
       name, format_shape(shape));
}

}  // namespace

std::map<std::string, TensorPlace> place_tensors(const TensorIndex& index, const Layout& layout,
                                                 const std::string& sharding) {
  const bool divides_experts = layout.strategy.parallelism == Parallelism::kExperts;
  bool has_experts = false;
  std::map<std::string, TensorPlace> places;
  for (const auto& [name, cut] : resolve_sharding(sharding, index, layout.tp)) {
    TensorPlace& place = places[name];
    if (is_stack_of_experts(name, cut.shape)) {
      has_experts = true;
      if (divides_experts) {
        place.expert_fsdp_dimension = fsdp_dimension_of_experts(name, cut.shape, layout);
      }
      continue;
    }
    for (size_t d = 0; d < cut.cuts.size(); ++d) {
      if (!cut.cuts[d].empty()) place.tp_dimension = static_cast<int>(d);
    }
  }
  if (divides_experts && !has_experts) {
    fail(ErrorKind::kUsage,
         "ep needs experts that are stacked in tensors of three dimensions, and this state has "
         "none; try model:small-moe");
  }
  if (layout.pp > 1) assign_stages(places, layout.pp);
  return places;
}

TensorIndex with_stacked_experts(const TensorIndex& index) {
  TensorIndex stacked;
  for (const auto& [name, tensor] : index.tensors) {
    const auto expert = number_after({"experts"}, name);
    TensorInfo info{tensor.dtype, tensor.shape};
    if (expert) info.shape.insert(info.shape.begin(), 1);
    const auto [entry, added] =
        stacked.tensors.try_emplace(expert ? expert->name_without : name, std::move(info));
    if (!added) ++entry->second.shape[0];
  }
  return stacked;
}

}  // namespace headrace::bench
