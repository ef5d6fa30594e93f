#include "tensor/formats/torch_types.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "tensor/formats/limits.h"

namespace headrace {
namespace {

using Kind = Pickle::Kind;
using Node = Pickle::Node;

constexpr std::string_view kTorchPrefix = "torch.";
constexpr std::string_view kPackedF4 = "torch.float4_e2m1fn_x2";
constexpr std::string_view kRebuildSubclass = "torch._tensor._rebuild_from_type_v2";

struct NamedType {
  DType dtype;
  std::string_view name;
};

constexpr auto kStorageClasses = std::to_array<NamedType>({
    {DType::kF32, "torch.FloatStorage"},
    {DType::kBF16, "torch.BFloat16Storage"},
    {DType::kF16, "torch.HalfStorage"},
    {DType::kF64, "torch.DoubleStorage"},
    {DType::kI64, "torch.LongStorage"},
    {DType::kI32, "torch.IntStorage"},
    {DType::kI16, "torch.ShortStorage"},
    {DType::kI8, "torch.CharStorage"},
    {DType::kU8, "torch.ByteStorage"},
    {DType::kBool, "torch.BoolStorage"},
    {DType::kC64, "torch.ComplexFloatStorage"},
    {DType::kC128, "torch.ComplexDoubleStorage"},
    {DType::kU8, kUntypedStorage},
});

// clang-format off
constexpr auto kNumpyCodes = std::to_array<NamedType>({
    {DType::kBool, "b1"},
    {DType::kI8, "i1"}, {DType::kI16, "i2"}, {DType::kI32, "i4"}, {DType::kI64, "i8"},
    {DType::kU8, "u1"}, {DType::kU16, "u2"}, {DType::kU32, "u4"}, {DType::kU64, "u8"},
    {DType::kF16, "f2"}, {DType::kF32, "f4"}, {DType::kF64, "f8"},
    {DType::kC64, "c8"}, {DType::kC128, "c16"},
});
// clang-format on

/// `a * b + c`, none of which may be negative.
int64_t multiply_add(int64_t a, int64_t b, int64_t c = 0) {
  int64_t result = 0;
  if (a < 0 || b < 0 || __builtin_mul_overflow(a, b, &result) ||
      __builtin_add_overflow(result, c, &result)) {
    fail(ErrorKind::kInvalidData, "a tensor has a size or stride that is negative or too large");
  }
  return result;
}

/// The function that would rebuild a tensor, and its arguments, without the wrappers that only
/// add Python attributes.
std::pair<std::string_view, Node> rebuild_call_of(Node object) {
  if (object.name().starts_with("torch._utils._rebuild_parameter") &&
      object.arguments()[0].kind() == Kind::kObject) {
    object = object.arguments()[0];
  }
  const Node arguments = object.arguments();
  if (object.name() != kRebuildSubclass) return {object.name(), arguments};
  const std::string_view type = arguments[1].name();
  const bool plain = type == "torch.Tensor" || type == "torch.nn.parameter.Parameter";
  return {plain ? arguments[0].name() : type, arguments[2]};
}

/// Whether the stored bytes still have to be conjugated or negated.
bool has_pending_operation(std::string_view function, Node arguments) {
  const size_t flags = function == kRebuildTyped ? 6 : 7;
  return arguments.size() > flags && arguments[flags].kind() == Kind::kDict &&
         arguments[flags].size() > 0;
}

void check_bounds(const TensorView& view, int64_t element_bytes) {
  if (view.strides.size() != view.shape.size()) {
    fail(ErrorKind::kInvalidData, "a tensor of shape {} has strides {}", format_shape(view.shape),
         format_shape(view.strides));
  }
  if (element_count(view.shape) == 0) return;
  int64_t extent = 1;
  for (size_t d = 0; d < view.shape.size(); ++d) {
    extent = multiply_add(view.shape[d] - 1, view.strides[d], extent);
  }
  const uint64_t end = multiply_add(extent, element_bytes, view.offset);
  if (end > view.storage_bytes) {
    fail(ErrorKind::kInvalidData, "a tensor of shape {} needs {} bytes of a storage that has {}",
         format_shape(view.shape), end, view.storage_bytes);
  }
}

}  // namespace

std::string torch_name_of(DType dtype) {
  if (dtype == DType::kF4) return std::string(kPackedF4);
  if (bits_of(dtype) % 8 != 0) {
    fail(ErrorKind::kUsage, "torch has no {}; use the safetensors format", name_of(dtype));
  }
  return std::string(kTorchPrefix).append(name_of(dtype));
}

std::optional<DType> dtype_from_torch_name(std::string_view name) {
  if (name == kPackedF4) return DType::kF4;
  if (!name.starts_with(kTorchPrefix)) return std::nullopt;
  const std::optional<DType> dtype = dtype_from_name(name.substr(kTorchPrefix.size()));
  return dtype && bits_of(*dtype) % 8 == 0 ? dtype : std::nullopt;
}

std::string_view storage_class_of(DType dtype) {
  const auto* found = std::ranges::find(kStorageClasses, dtype, &NamedType::dtype);
  return found == kStorageClasses.end() ? kUntypedStorage : found->name;
}

std::string_view numpy_code_of(DType dtype) {
  const auto* found = std::ranges::find(kNumpyCodes, dtype, &NamedType::dtype);
  return found == kNumpyCodes.end() ? "" : found->name;
}

std::optional<DType> dtype_from_numpy_code(std::string_view code) {
  const auto* found = std::ranges::find(kNumpyCodes, code, &NamedType::name);
  return found == kNumpyCodes.end() ? std::nullopt : std::optional(found->dtype);
}

Shape from_torch_counts(DType dtype, Shape counts) {
  if (dtype != DType::kF4) return counts;
  if (counts.empty()) return {2};
  counts.back() = multiply_add(counts.back(), 2);
  return counts;
}

Shape to_torch_counts(DType dtype, Shape counts) {
  if (dtype != DType::kF4) return counts;
  if (counts.empty() || counts.back() % 2 != 0) {
    fail(ErrorKind::kUsage, "torch packs {} in pairs, which {} splits", name_of(dtype),
         format_shape(counts));
  }
  counts.back() /= 2;
  return counts;
}

Shape shape_of(Node node) {
  if (node.is_call_of("torch.Size")) node = node.arguments()[0];
  if (node.size() > limits::kDimensions) {
    fail(ErrorKind::kInvalidData, "a tensor is past the limit of {} dimensions",
         limits::kDimensions);
  }
  Shape shape(node.size());
  for (size_t d = 0; d < shape.size(); ++d) shape[d] = multiply_add(node[d].integer(), 1);
  return shape;
}

std::optional<TensorView> tensor_view_of(Node node) {
  if (node.kind() != Kind::kObject) return std::nullopt;
  const auto [function, arguments] = rebuild_call_of(node);
  if (function != kRebuildTyped && function != kRebuildUntyped) return std::nullopt;
  if (arguments[0].kind() != Kind::kPersistent || has_pending_operation(function, arguments)) {
    return std::nullopt;
  }
  const Node storage = arguments[0][0];  // ("storage", class, key, device, element count)
  const auto* stored = std::ranges::find(kStorageClasses, storage[1].name(), &NamedType::name);
  if (stored == kStorageClasses.end()) return std::nullopt;
  const std::optional<DType> dtype =
      function == kRebuildTyped ? stored->dtype : dtype_from_torch_name(arguments[6].name());
  if (!dtype) return std::nullopt;

  const int element_bytes = ceil_div(bits_of(*dtype), 8);
  TensorView view{*dtype, shape_of(arguments[2]), shape_of(arguments[3]), storage[2].text()};
  view.storage_bytes = multiply_add(storage[4].integer(), bits_of(stored->dtype) / 8);
  view.offset = multiply_add(arguments[1].integer(), element_bytes);
  check_bounds(view, element_bytes);
  if (view.dtype == DType::kF4) {
    if (view.shape.empty() || (view.shape.back() > 1 && view.strides.back() != 1)) {
      return std::nullopt;
    }
    view.shape = from_torch_counts(view.dtype, view.shape);
    for (int64_t& stride : view.strides) stride = multiply_add(stride, 2);
    view.strides.back() = 1;
  }
  byte_count(view.dtype, view.shape);
  return view;
}

std::string class_name_of(Node node) {
  if (node.kind() == Kind::kPersistent) return "torch.Storage";
  if (node.kind() != Kind::kObject) return std::string(node.name());
  const auto [function, arguments] = rebuild_call_of(node);
  if (function == kRebuildTyped || function == kRebuildUntyped) {
    return has_pending_operation(function, arguments)
               ? "torch.Tensor (a conjugated or negated view)"
               : "torch.Tensor (of an unsupported dtype, or inside another value)";
  }
  if (function == "copy_reg._reconstructor" || function == "copyreg._reconstructor") {
    return std::string(arguments[0].name());
  }
  return function.empty() ? "(the result of a call)" : std::string(function);
}

}  // namespace headrace
