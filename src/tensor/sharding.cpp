#include "tensor/sharding.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace headrace {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxSpecBytes = 64 * kMiB;

/// The dimension that the usual Llama plan cuts: the last where a layer's inputs are sharded, the
/// first where its outputs are.
std::optional<size_t> tensor_parallel_dimension(std::string_view name, size_t dimensions) {
  const std::vector<std::string> parts = split(name, '.');
  const auto has_any = [&](std::initializer_list<std::string_view> layers) {
    return std::ranges::find_first_of(parts, layers) != parts.end();
  };
  if (has_any({"o_proj", "down_proj", "wo", "w2"})) return dimensions - 1;
  if (has_any({"q_proj", "k_proj", "v_proj", "gate_proj", "up_proj", "q_b_proj", "kv_b_proj", "wq",
               "wk", "wv", "w1", "w3", "embed_tokens", "tok_embeddings", "wte", "lm_head"})) {
    return 0;
  }
  // GPT-2 stores its layers transposed.
  if (has_any({"c_attn", "c_fc"})) return dimensions - 1;
  if (has_any({"c_proj"})) return 0;
  return std::nullopt;
}

TensorSharding named_sharding(std::string_view style, std::string_view name,
                              const TensorInfo& tensor, int ranks) {
  const size_t dimensions = tensor.shape.size();
  TensorSharding sharding{tensor.shape, tensor.dtype, {ranks}, {style == "fsdp" ? "fsdp" : "tp"}};
  sharding.cuts.resize(dimensions);
  if (dimensions < 2) return sharding;
  std::optional<size_t> cut;
  if (style == "fsdp") cut = 0;
  if (style == "tp-inner") cut = dimensions - 1;
  if (style == "tp") cut = tensor_parallel_dimension(name, dimensions);
  if (!cut || tensor.shape[*cut] % ranks != 0) return sharding;
  const int64_t run = tensor.shape[*cut] / ranks * row_major_strides(tensor.shape)[*cut];
  if (run * bits_of(tensor.dtype) % 8 == 0) sharding.cuts[*cut] = {0};
  return sharding;
}

/// Without the library's "[json.exception...]" tag.
std::string reason_of(const Json::exception& error) {
  const std::string_view text = error.what();
  return printable(text.substr(text.find(' ') + 1));
}

const Json& member(const Json& object, const char* key) {
  if (!object.is_object() || !object.contains(key)) {
    fail(ErrorKind::kInvalidData, "\"{}\" is missing; `headrace prepare` writes an example", key);
  }
  return object[key];
}

Shape parse_shape(const Json& list) {
  const auto is_size = [](const Json& item) {
    const double size = item.is_number() ? item.get<double>() : -1;
    return size >= 0 && size < 0x1p62 && size == std::floor(size);
  };
  if (!list.is_array() || !std::ranges::all_of(list, is_size)) {
    fail(ErrorKind::kInvalidData, "\"shape\" must be a list of whole numbers");
  }
  return list.get<Shape>();
}

void parse_mesh(const Json& mesh, int ranks, TensorSharding& sharding) {
  sharding.mesh_shape = parse_shape(member(mesh, "shape"));
  sharding.mesh_axes = member(mesh, "axes").get<std::vector<std::string>>();
  if (sharding.mesh_axes.size() != sharding.mesh_shape.size()) {
    fail(ErrorKind::kInvalidData, "the mesh needs one name in \"axes\" for each size in \"shape\"");
  }
  if (element_count(sharding.mesh_shape) != ranks) {
    fail(ErrorKind::kUsage, "its mesh {} is for {} ranks, not {}",
         format_shape(sharding.mesh_shape), element_count(sharding.mesh_shape), ranks);
  }
}

void parse_cuts(const Json& spec, TensorSharding& sharding) {
  if (!spec.is_array() || spec.size() > sharding.shape.size()) {
    fail(ErrorKind::kInvalidData, "\"spec\" must be a list with at most one entry for each of {}",
         format_shape(sharding.shape));
  }
  const std::vector<std::string>& axes = sharding.mesh_axes;
  std::vector<bool> used(axes.size());
  sharding.cuts.resize(sharding.shape.size());
  for (size_t d = 0; d < spec.size(); ++d) {
    int64_t parts = 1;
    // Iterating gives nothing for null, and a lone name once.
    for (const Json& entry : spec[d]) {
      const auto name = entry.get<std::string>();
      const size_t axis = std::ranges::find(axes, name) - axes.begin();
      if (axis == axes.size()) {
        fail(ErrorKind::kInvalidData, "the mesh has no axis '{}'; {}", name,
             suggestion(name, axes));
      }
      if (used[axis]) fail(ErrorKind::kInvalidData, "axis '{}' is used twice", name);
      used[axis] = true;
      sharding.cuts[d].push_back(static_cast<int>(axis));
      parts *= sharding.mesh_shape[axis];
    }
    if (sharding.shape[d] % parts != 0) {
      fail(ErrorKind::kInvalidData, "dimension {} of {} does not divide into {} parts", d,
           format_shape(sharding.shape), parts);
    }
  }
}

TensorSharding parse_entry(const Json& entry, const TensorInfo& tensor, int ranks) try {
  TensorSharding sharding{parse_shape(member(entry, "shape")), tensor.dtype};
  const auto dtype = member(entry, "dtype").get<std::string>();
  if (sharding.shape != tensor.shape || lowercase(dtype) != name_of(tensor.dtype)) {
    fail(ErrorKind::kInvalidData, "is {} {} here, but {} {} in the checkpoint", dtype,
         format_shape(sharding.shape), name_of(tensor.dtype), format_shape(tensor.shape));
  }
  const Json& layout = member(entry, "sharding");
  parse_mesh(member(layout, "mesh"), ranks, sharding);
  parse_cuts(member(layout, "spec"), sharding);
  return sharding;
} catch (const Json::type_error& error) {
  fail(ErrorKind::kInvalidData, "a value has the wrong type: {}", reason_of(error));
}

ShardingSpec parse_spec(const std::string& text, const TensorIndex& index, int ranks) {
  Json entries;
  try {
    entries = Json::parse(text);
  } catch (const Json::exception& error) {
    fail(ErrorKind::kInvalidData, "not JSON in UTF-8: {}", reason_of(error));
  }
  if (!entries.is_object() || entries.empty()) {
    fail(ErrorKind::kInvalidData, "must be a JSON object with an entry for each tensor to load");
  }
  ShardingSpec spec;
  for (const auto& item : entries.items()) {
    const auto tensor = index.tensors.find(item.key());
    with_context(fmt::format("tensor '{}'", printable(item.key())), [&] {
      if (tensor == index.tensors.end()) fail(ErrorKind::kNotFound, "not in the checkpoint");
      spec.emplace(item.key(), parse_entry(item.value(), tensor->second, ranks));
    });
  }
  return spec;
}

}  // namespace

Box TensorSharding::box_of(int rank) const {
  const Shape ranks_per_step = row_major_strides(mesh_shape);
  Box box = Box::whole(shape);
  for (size_t d = 0; d < cuts.size(); ++d) {
    for (const int axis : cuts[d]) {
      box.shape[d] /= mesh_shape[axis];
      box.origin[d] += rank / ranks_per_step[axis] % mesh_shape[axis] * box.shape[d];
    }
  }
  return box;
}

ShardingSpec resolve_sharding(const std::string& name, const TensorIndex& index, int ranks) {
  if (ranks < 1) fail(ErrorKind::kUsage, "ranks must be positive");
  const std::vector<std::string> styles{"replicated", "fsdp", "tp-inner", "tp"};
  std::string style = lowercase(trim(name));
  std::ranges::replace(style, '_', '-');
  if (std::ranges::find(styles, style) != styles.end()) {
    ShardingSpec spec;
    for (const auto& [key, tensor] : index.tensors) {
      spec.emplace_hint(spec.end(), key, named_sharding(style, key, tensor, ranks));
    }
    return spec;
  }
  if (access(name.c_str(), F_OK) != 0) {
    fail(ErrorKind::kUsage, "sharding '{}' is neither a known name nor a spec file; {}",
         printable(name), suggestion(style, styles));
  }
  const std::string text = read_file(name, kMaxSpecBytes);
  return with_context(name, [&] { return parse_spec(text, index, ranks); });
}

std::string format_sharding(const ShardingSpec& spec) {
  std::string text = "{";
  for (const auto& [name, sharding] : spec) {
    Json cuts = Json::array();
    for (const std::vector<int>& axes : sharding.cuts) {
      Json names;
      for (const int axis : axes) names.push_back(sharding.mesh_axes[axis]);
      cuts.push_back(axes.size() == 1 ? names[0] : names);
    }
    const Json mesh{{"shape", sharding.mesh_shape}, {"axes", sharding.mesh_axes}};
    const Json entry{{"shape", sharding.shape},
                     {"dtype", name_of(sharding.dtype)},
                     {"sharding", {{"mesh", mesh}, {"spec", cuts}}}};
    text +=
        fmt::format("{}\n  {}: {}", text.size() == 1 ? "" : ",",
                    Json(name).dump(-1, ' ', false, Json::error_handler_t::replace), entry.dump());
  }
  return text + "\n}\n";
}

}  // namespace headrace
