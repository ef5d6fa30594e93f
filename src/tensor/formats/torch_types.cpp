#include "tensor/formats/torch_types.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "tensor/formats/limits.h"

namespace headrace {
namespace {

using Kind = Pickle::Kind;
using Node = Pickle::Node;

constexpr std::string_view kTorchPrefix = "torch.";
constexpr std::string_view kPackedF4 = "torch.float4_e2m1fn_x2";
constexpr std::string_view kParameterClass = "torch.nn.parameter.Parameter";
constexpr std::string_view kModuleNote = " (a module)";
constexpr std::string_view kRebuildOldest = "torch._utils._rebuild_tensor";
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

/// The index has no quantized dtypes, but their storages take room in a file.
constexpr auto kQuantizedStorages = std::to_array<NamedType>({
    {DType::kI8, "torch.QInt8Storage"},
    {DType::kI32, "torch.QInt32Storage"},
    {DType::kU8, "torch.QUInt8Storage"},
    {DType::kU8, "torch.QUInt4x2Storage"},
    {DType::kU8, "torch.QUInt2x4Storage"},
});

/// The first releases named a class for each device, such as "torch.cuda.FloatStorage".
std::optional<DType> find_storage_class(std::span<const NamedType> classes, std::string_view name) {
  if (!name.starts_with(kTorchPrefix)) return std::nullopt;
  const std::string_view last_part = name.substr(name.rfind('.'));
  for (const auto& [dtype, known] : classes) {
    if (known.ends_with(last_part)) return dtype;
  }
  return std::nullopt;
}

/// `a * b + c`, none of which may be negative.
int64_t multiply_add(int64_t a, int64_t b, int64_t c = 0) {
  int64_t result = 0;
  if (a < 0 || b < 0 || __builtin_mul_overflow(a, b, &result) ||
      __builtin_add_overflow(result, c, &result)) {
    fail(ErrorKind::kInvalidData, "a tensor has a size or stride that is negative or too large");
  }
  return result;
}

/// The function that would rebuild a tensor, and its arguments, without the wrapper that only
/// adds Python attributes.
std::pair<std::string_view, Node> rebuild_call_of(Node object) {
  const Node arguments = object.arguments();
  if (object.name() != kRebuildSubclass) return {object.name(), arguments};
  const std::string_view type = arguments[1].name();
  const bool plain = type == "torch.Tensor" || type == kParameterClass;
  return {plain ? arguments[0].name() : type, arguments[2]};
}

/// Whether the stored bytes still have to be conjugated or negated.
bool has_pending_operation(std::string_view function, Node arguments) {
  const size_t flags = function == kRebuildTyped ? 6 : 7;
  return arguments.size() > flags && arguments[flags].kind() == Kind::kDict &&
         arguments[flags].size() > 0;
}

bool rebuilds_dense_tensor(std::string_view function) {
  return function == kRebuildTyped || function == kRebuildUntyped || function == kRebuildOldest;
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

std::optional<DType> dtype_of_storage(std::string_view storage_class) {
  return find_storage_class(kStorageClasses, storage_class);
}

uint64_t storage_byte_count(std::string_view storage_class, int64_t elements) {
  std::optional<DType> dtype = dtype_of_storage(storage_class);
  if (!dtype) dtype = find_storage_class(kQuantizedStorages, storage_class);
  if (!dtype) {
    fail(ErrorKind::kInvalidData, "its storage class '{}' is not supported; use torch.load",
         printable(storage_class));
  }
  return multiply_add(elements, bits_of(*dtype) / 8);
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

void check_dimensions(size_t count) {
  if (count > limits::kDimensions) {
    fail(ErrorKind::kInvalidData, "a tensor is past the limit of {} dimensions",
         limits::kDimensions);
  }
}

Shape shape_of(Node node) {
  if (node.is_call_of("torch.Size")) node = node.arguments()[0];
  check_dimensions(node.size());
  Shape shape(node.size());
  for (size_t d = 0; d < shape.size(); ++d) shape[d] = multiply_add(node[d].integer(), 1);
  return shape;
}

Node without_parameter(Node node) {
  if (node.kind() != Kind::kObject) return node;
  const std::string_view name = node.name();
  if (!name.starts_with("torch._utils._rebuild_parameter") && name != kParameterClass &&
      name != "torch.autograd.variable.Variable" &&
      name != "torch._utils._rebuild_device_tensor_from_cpu_tensor") {
    return node;
  }
  // Before torch 0.4, the tensor came first in the state.
  const Node parts = node.arguments().size() > 0 ? node.arguments() : node.state();
  if (parts.kind() != Kind::kTuple || parts.size() == 0) return node;
  const Kind kind = parts[0].kind();
  return kind == Kind::kObject || kind == Kind::kPersistent ? parts[0] : node;
}

void place_view(TensorView& view, int64_t first_element) {
  if (view.strides.size() != view.shape.size()) {
    fail(ErrorKind::kInvalidData, "a tensor of shape {} has strides {}", format_shape(view.shape),
         format_shape(view.strides));
  }
  const int element_bytes = ceil_div(bits_of(view.dtype), 8);
  view.offset = multiply_add(first_element, element_bytes, view.offset);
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

std::optional<TensorView> tensor_view_of(Node node) {
  node = without_parameter(node);
  if (node.kind() != Kind::kObject) return std::nullopt;
  const auto [function, arguments] = rebuild_call_of(node);
  if (!rebuilds_dense_tensor(function) || arguments[0].kind() != Kind::kPersistent ||
      has_pending_operation(function, arguments)) {
    return std::nullopt;
  }
  const Node storage = arguments[0][0];  // ("storage", class, key, device, element count[, view])
  const std::string_view storage_class = storage[1].name();
  std::optional<DType> dtype = dtype_of_storage(storage_class);
  if (dtype && function == kRebuildUntyped) dtype = dtype_from_torch_name(arguments[6].name());
  if (!dtype) return std::nullopt;

  TensorView view{*dtype, shape_of(arguments[2]), shape_of(arguments[3]), storage[2].text()};
  view.storage_bytes = storage_byte_count(storage_class, storage[4].integer());
  // Before torch 1.0, a storage could itself be a view: (key, first element, element count).
  if (storage.size() > 5 && storage[5].kind() != Kind::kNone) {
    view.offset = storage_byte_count(storage_class, storage[5][1].integer());
  }
  place_view(view, arguments[1].integer());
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
  node = without_parameter(node);
  if (node.kind() == Kind::kPersistent) return "torch.Storage";
  if (node.kind() != Kind::kObject) return std::string(node.name());
  // Before torch 1.6, a module's class was kept with its source: ("module", class, file, text).
  if (const Node type = node.callable(); type.kind() == Kind::kPersistent) {
    const Node id = type[0];
    const bool named = id.kind() == Kind::kTuple && id.size() >= 3;
    return std::string(named ? id[id.size() - 3].name() : "torch.nn.Module").append(kModuleNote);
  }
  const auto [function, arguments] = rebuild_call_of(node);
  if (rebuilds_dense_tensor(function)) {
    return has_pending_operation(function, arguments)
               ? "torch.Tensor (a conjugated or negated view)"
               : "torch.Tensor (of an unsupported dtype, or as a key)";
  }
  if (function.starts_with("torch._utils._rebuild_")) {
    return fmt::format("torch.Tensor (made by {})", function);
  }
  if (function.ends_with("multiarray._reconstruct")) {
    return "numpy.ndarray (of objects or records, or a subclass)";
  }
  if (function.empty()) return "(the result of a call)";
  return std::string(function).append(node.attribute("_parameters") ? kModuleNote : "");
}

bool names_weights(std::string_view class_name) {
  return class_name.ends_with(kModuleNote) || class_name.find("Tensor") != std::string_view::npos;
}

}  // namespace headrace
