#include "tensor/formats/plain_values.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/units.h"
#include "tensor/formats/limits.h"

namespace headrace {
namespace {

using Kind = Pickle::Kind;
using Node = Pickle::Node;

/// A class that only stores its arguments, if they are of these kinds.
struct HarmlessClass {
  std::string_view name;
  Kind first_argument;
};

constexpr auto kHarmlessClasses = std::to_array<HarmlessClass>({
    {"builtins.set", Kind::kList},
    {"builtins.frozenset", Kind::kList},
    {"builtins.complex", Kind::kFloat},
    {"pathlib.PosixPath", Kind::kString},
    {"pathlib._local.PosixPath", Kind::kString},
    {"torch.Size", Kind::kTuple},
    {"torch.device", Kind::kString},
    {"torch.torch_version.TorchVersion", Kind::kString},
});

bool is_container(Kind kind) { return kind >= Kind::kList && kind <= Kind::kFrozenSet; }

const HarmlessClass* harmless_class_of(Node object) {
  const auto* found = std::ranges::find(kHarmlessClasses, object.name(), &HarmlessClass::name);
  const Node arguments = object.arguments();
  const bool fits = found != kHarmlessClasses.end() &&
                    (arguments.size() == 0 || arguments[0].kind() == found->first_argument);
  return fits ? found : nullptr;
}

bool is_numpy_call(Node object, std::string_view function) {
  const std::string_view name = object.name();
  return name.starts_with("numpy.") && name.ends_with(function);
}

/// Whether `plain_value_of` looks at what the object holds.
bool is_looked_into(Node object) {
  return harmless_class_of(object) != nullptr || dict_view_of(object) ||
         object.name() == "_codecs.encode" || object.name() == "builtins.bytearray" ||
         is_numpy_call(object, ".scalar") || is_numpy_call(object, "._reconstruct");
}

/// Protocol 2 writes bytes as the string whose Latin-1 encoding they are.
std::optional<std::string> bytes_in(Node node) {
  if (node.kind() == Kind::kBytes || node.kind() == Kind::kByteArray) {
    return std::string(node.text());
  }
  if (node.is_call_of("builtins.bytes") && node.arguments().size() == 0) return "";
  if (!node.is_call_of("_codecs.encode") || node.arguments()[1].text() != "latin1") {
    return std::nullopt;
  }
  std::string bytes;
  uint8_t lead = 0;
  for (const auto unit : node.arguments()[0].text()) {
    const auto byte = static_cast<uint8_t>(unit);
    if (byte >= 0xc0) {
      lead = byte;
    } else {
      bytes += static_cast<char>(byte < 0x80 ? byte : lead << 6 | (byte & 0x3f));
    }
  }
  return bytes;
}

Value inline_tensor(std::string_view type, DType dtype, const Shape& shape, std::string bytes) {
  Value sizes{.kind = Value::Kind::kTuple};
  for (const int64_t size : shape) sizes.items.push_back(Value::of_int(size));
  Value tensor = Value::of(Value::Kind::kInlineTensor, std::string(type));
  tensor.items.push_back(Value::of_string(std::string(name_of(dtype))));
  tensor.items.push_back(std::move(sizes));
  tensor.items.push_back(Value::of(Value::Kind::kBytes, std::move(bytes)));
  return tensor;
}

/// Unset unless the dtype is a little-endian number and the bytes fit the shape.
std::optional<Value> numpy_value(std::string_view type, Node dtype_node, const Shape& shape,
                                 Node data) {
  if (!dtype_node.is_call_of("numpy.dtype")) return std::nullopt;
  const Node state = dtype_node.state();  // (version, byte order, ...)
  if (state.kind() != Kind::kNone && state[1].text() == ">") return std::nullopt;
  const std::optional<DType> dtype = dtype_from_numpy_code(dtype_node.arguments()[0].text());
  std::optional<std::string> bytes = bytes_in(data);
  if (!dtype || !bytes || bytes->size() != byte_count(*dtype, shape)) return std::nullopt;
  return inline_tensor(type, *dtype, shape, std::move(*bytes));
}

Value call_of(std::string_view name, std::vector<Value> arguments) {
  return {.kind = Value::Kind::kCall, .text = std::string(name), .items = std::move(arguments)};
}

std::vector<Value> items_of(Node container, const TensorReader& read_tensor) {
  std::vector<Value> items;
  items.reserve(container.size());
  for (size_t i = 0; i < container.size(); ++i) {
    items.push_back(plain_value_of(container[i], read_tensor));
  }
  return items;
}

std::optional<Value> known_object(Node object, const TensorReader& read_tensor) {
  const Node arguments = object.arguments();
  if (const HarmlessClass* harmless = harmless_class_of(object)) {
    return call_of(harmless->name.starts_with("pathlib") ? "pathlib.PosixPath" : harmless->name,
                   items_of(arguments, read_tensor));
  }
  if (std::optional<std::string> bytes = bytes_in(object)) {
    return Value::of(Value::Kind::kBytes, std::move(*bytes));
  }
  if (object.name() == "builtins.bytearray") {
    std::optional<std::string> bytes = arguments.size() == 0 ? "" : bytes_in(arguments[0]);
    if (bytes) return call_of(object.name(), {Value::of(Value::Kind::kBytes, std::move(*bytes))});
  }
  if (is_numpy_call(object, ".scalar")) {
    return numpy_value(kNumpyScalar, arguments[0], {}, arguments[1]);
  }
  if (is_numpy_call(object, "._reconstruct") && arguments[0].name() == kNumpyArray) {
    const Node state = object.state();  // (version, shape, dtype, is column-major, data)
    if (state[3].integer() != 0) return std::nullopt;
    return numpy_value(kNumpyArray, state[2], shape_of(state[1]), state[4]);
  }
  if (const auto view = read_tensor ? tensor_view_of(object) : std::nullopt) {
    return inline_tensor("", view->dtype, view->shape, read_tensor(*view));
  }
  return std::nullopt;
}

class ExpansionCheck {
 public:
  explicit ExpansionCheck(uint64_t limit) : limit_(limit) {}

  void visit(Node node, size_t depth) {
    if (depth > limits::kDepth) {
      fail(ErrorKind::kInvalidData,
           "a value holds itself, or is nested past the limit of {} levels", limits::kDepth);
    }
    const Kind kind = node.kind();
    used_ += sizeof(Value) + node.name().size();
    if (kind == Kind::kBigInt || (kind >= Kind::kString && kind <= Kind::kByteArray)) {
      used_ += node.text().size();
    }
    if (used_ > limit_) {
      fail(ErrorKind::kInvalidData, "its pickle expands past the limit of {}",
           format_bytes(limit_));
    }
    if (is_container(kind)) {
      for (size_t i = 0; i < node.size(); ++i) visit(node[i], depth + 1);
    } else if (kind == Kind::kObject && is_looked_into(node)) {
      visit(node.arguments(), depth + 1);
      visit(node.state(), depth + 1);
      visit(node.contents(), depth);
    }
  }

 private:
  const uint64_t limit_;
  uint64_t used_ = 0;
};

}  // namespace

std::optional<DictView> dict_view_of(Node node) {
  if (node.kind() == Kind::kDict) return DictView{"", node};
  if (node.kind() != Kind::kObject || !node.name().starts_with("collections.")) return std::nullopt;
  const auto if_dict = [](Node part) {
    return part.kind() == Kind::kDict ? std::optional(part) : std::nullopt;
  };
  const std::string_view name = node.name();
  const Node arguments = node.arguments();
  if (name == "collections.OrderedDict" && arguments.size() == 0) {
    return DictView{name, if_dict(node.contents()), if_dict(node.state())};
  }
  if (name == "collections.Counter" && arguments.size() == 1 && if_dict(arguments[0])) {
    return DictView{name, arguments[0]};
  }
  if (name == "collections.defaultdict") return DictView{"", if_dict(node.contents())};
  return std::nullopt;
}

uint64_t expansion_limit(uint64_t pickle_bytes) {
  return std::min(limits::kExpansionBytes + limits::kExpansionFactor * pickle_bytes,
                  limits::kMaxExpansionBytes);
}

void check_expansion(Node node, uint64_t limit) { ExpansionCheck(limit).visit(node, 0); }

Value plain_value_of(Node node, const TensorReader& read_tensor) {
  if (const std::optional<DictView> view = dict_view_of(node)) {
    Value dict = Value::of(Value::Kind::kDict, std::string(view->class_name));
    if (view->items) dict.items = items_of(*view->items, read_tensor);
    if (view->attributes) dict.attributes = {plain_value_of(*view->attributes, read_tensor)};
    return dict;
  }
  switch (node.kind()) {
    case Kind::kNone:
      return {};
    case Kind::kBool:
      return Value::of_bool(node.integer() != 0);
    case Kind::kInt:
      return Value::of_int(node.integer());
    case Kind::kFloat:
      return Value::of_float(node.real());
    case Kind::kBigInt:
      return Value::of(Value::Kind::kBigInt, std::string(node.text()));
    case Kind::kString:
      return Value::of_string(std::string(node.text()));
    case Kind::kBytes:
      return Value::of(Value::Kind::kBytes, std::string(node.text()));
    case Kind::kByteArray:
      return call_of("builtins.bytearray",
                     {Value::of(Value::Kind::kBytes, std::string(node.text()))});
    case Kind::kList:
      return Value::holding(Value::Kind::kList, items_of(node, read_tensor));
    case Kind::kTuple:
      return Value::holding(Value::Kind::kTuple, items_of(node, read_tensor));
    case Kind::kSet:
    case Kind::kFrozenSet:
      return call_of(node.kind() == Kind::kSet ? "builtins.set" : "builtins.frozenset",
                     {Value::holding(Value::Kind::kList, items_of(node, read_tensor))});
    case Kind::kGlobal:
      if (!dtype_from_torch_name(node.name())) break;
      return Value::of(Value::Kind::kConstant, std::string(node.name()));
    case Kind::kObject:
      if (std::optional<Value> value = known_object(node, read_tensor)) return std::move(*value);
      break;
    default:
      break;
  }
  return Value::of(Value::Kind::kUnknown, class_name_of(node));
}

std::optional<std::string> find_unknown_class(const Value& value) {
  if (value.kind == Value::Kind::kUnknown) return value.text;
  for (const auto* children : {&value.items, &value.attributes}) {
    for (const Value& child : *children) {
      if (std::optional<std::string> name = find_unknown_class(child)) return name;
    }
  }
  return std::nullopt;
}

}  // namespace headrace
