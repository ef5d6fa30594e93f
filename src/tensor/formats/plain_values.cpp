#include "tensor/formats/plain_values.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/units.h"
#include "base/utf8.h"
#include "tensor/formats/json_scan.h"
#include "tensor/formats/limits.h"
#include "tensor/formats/numpy_values.h"

namespace headrace {
namespace {

using Kind = Pickle::Kind;
using Node = Pickle::Node;

/// A class that only stores its arguments, if they are of these kinds: b for bytes, i for an
/// integer, l for a list, n for a number, s for a string, t for a tuple and * for anything. The
/// last letter goes for all further arguments. So no call can be `set(range(10**18))`.
struct HarmlessClass {
  std::string_view name;
  std::string_view arguments;
  std::string_view rebuilt_as = name;
};

constexpr auto kHarmlessClasses = std::to_array<HarmlessClass>({
    {"builtins.set", "l"},
    {"builtins.frozenset", "l"},
    {"builtins.complex", "n"},
    {"builtins.range", "i"},
    {"builtins.slice", "*"},
    {"datetime.date", "b"},
    {"datetime.datetime", "b*"},
    {"datetime.time", "b*"},
    {"datetime.timedelta", "i"},
    {"datetime.timezone", "*s"},
    {"decimal.Decimal", "s"},
    {"fractions.Fraction", "i"},
    {"pathlib.PosixPath", "s"},
    {"pathlib.PurePosixPath", "s"},
    {"pathlib.PureWindowsPath", "s"},
    {"pathlib.WindowsPath", "s", "pathlib.PureWindowsPath"},  // It exists only on Windows.
    {"pathlib._local.PosixPath", "s", "pathlib.PosixPath"},
    {"pathlib._local.PurePosixPath", "s", "pathlib.PurePosixPath"},
    {"pathlib._local.PureWindowsPath", "s", "pathlib.PureWindowsPath"},
    {"pathlib._local.WindowsPath", "s", "pathlib.PureWindowsPath"},
    {"torch.Size", "t"},
    {"torch.device", "si"},
    {"torch.torch_version.TorchVersion", "s"},
    {"zoneinfo.ZoneInfo", "s"},
});

/// Types and constants that configurations hold as values, apart from the dtypes of the index.
// clang-format off
constexpr auto kHarmlessConstants = std::to_array<std::string_view>({
    "builtins.Ellipsis", "builtins.bool", "builtins.bytes", "builtins.complex", "builtins.dict",
    "builtins.float", "builtins.frozenset", "builtins.int", "builtins.list", "builtins.set",
    "builtins.str", "builtins.tuple",
    "collections.Counter", "collections.OrderedDict", "collections.deque",
    "numpy.complex64", "numpy.complex128", "numpy.float16", "numpy.float32", "numpy.float64",
    "numpy.int8", "numpy.int16", "numpy.int32", "numpy.int64",
    "numpy.uint8", "numpy.uint16", "numpy.uint32", "numpy.uint64",
    "torch.channels_last", "torch.channels_last_3d", "torch.contiguous_format",
    "torch.preserve_format", "torch.strided", "torch.sparse_coo", "torch.sparse_csr",
    "torch.qint8", "torch.qint32", "torch.quint8", "torch.quint4x2",
    "torch.per_channel_affine", "torch.per_channel_symmetric", "torch.per_tensor_affine",
    "torch.per_tensor_symmetric",
});
// clang-format on

bool is_container(Kind kind) { return kind >= Kind::kList && kind <= Kind::kFrozenSet; }

bool is_harmless_constant(std::string_view name) {
  return std::ranges::count(kHarmlessConstants, name) > 0 || dtype_from_torch_name(name);
}

bool is_string(Node node, std::string_view text) {
  return node.kind() == Kind::kString && node.text() == text;
}

/// The bytes of `arguments` (text, "latin1"), which is how protocols before 3 write them.
std::optional<std::string> latin1_bytes(Node arguments) {
  if (arguments.size() != 2 || arguments[0].kind() != Kind::kString ||
      !(is_string(arguments[1], "latin1") || is_string(arguments[1], "latin-1"))) {
    return std::nullopt;
  }
  std::string bytes;
  uint8_t lead = 0;
  for (const auto unit : arguments[0].text()) {
    const auto byte = static_cast<uint8_t>(unit);
    if (byte >= 0xc0) {
      lead = byte;
    } else {
      bytes += static_cast<char>(byte < 0x80 ? byte : lead << 6 | (byte & 0x3f));
    }
  }
  return bytes;
}

Value bytes_value(std::string bytes) { return Value::of(Value::Kind::kBytes, std::move(bytes)); }

std::vector<Value> items_of(Node container, const TensorReader& read_tensor) {
  std::vector<Value> items;
  items.reserve(container.size());
  for (size_t i = 0; i < container.size(); ++i) {
    items.push_back(plain_value_of(container[i], read_tensor));
  }
  return items;
}

std::optional<Value> argument_of(Node node, char letter, const TensorReader& read_tensor) {
  if (letter == 'b') {
    std::optional<std::string> bytes = bytes_in(node);
    return bytes ? std::optional(bytes_value(std::move(*bytes))) : std::nullopt;
  }
  const Kind kind = node.kind();
  const bool fits =
      letter == '*' || (kind == Kind::kInt && (letter == 'i' || letter == 'n')) ||
      (kind == Kind::kFloat && letter == 'n') || (kind == Kind::kList && letter == 'l') ||
      (kind == Kind::kString && letter == 's') || (kind == Kind::kTuple && letter == 't');
  return fits ? std::optional(plain_value_of(node, read_tensor)) : std::nullopt;
}

// Each of these rebuilds one class, and is unset if the object is not as Python writes it.

std::optional<Value> rebuild_from_arguments(Node object, const TensorReader& read_tensor) {
  const auto& harmless = *std::ranges::find(kHarmlessClasses, object.name(), &HarmlessClass::name);
  const Node arguments = object.arguments();
  Value call = Value::call(harmless.rebuilt_as, {});
  for (size_t i = 0; i < arguments.size(); ++i) {
    const char letter = harmless.arguments[std::min(i, harmless.arguments.size() - 1)];
    std::optional<Value> argument = argument_of(arguments[i], letter, read_tensor);
    if (!argument) return std::nullopt;
    call.items.push_back(std::move(*argument));
  }
  return call;
}

std::optional<Value> rebuild_bytes(Node object, const TensorReader& read_tensor) {
  return argument_of(object, 'b', read_tensor);
}

std::optional<Value> rebuild_bytearray(Node object, const TensorReader& /*read_tensor*/) {
  const Node arguments = object.arguments();
  std::optional<std::string> bytes = "";
  if (arguments.size() == 1) bytes = bytes_in(arguments[0]);
  if (arguments.size() > 1) bytes = latin1_bytes(arguments);
  if (!bytes) return std::nullopt;
  return Value::call(object.name(), {bytes_value(std::move(*bytes))});
}

std::optional<Value> rebuild_stream(Node object, const TensorReader& read_tensor) {
  const Node state = object.state();  // (content, position, attributes)
  if (state.kind() != Kind::kTuple || state.size() != 3) return std::nullopt;
  std::optional<Value> content = argument_of(state[0], 'b', read_tensor);
  if (!content) return std::nullopt;
  Value stream = Value::call(object.name(), {});
  std::vector<Value>& parts = stream.attributes.emplace_back(Value::Kind::kTuple).items;
  parts.push_back(std::move(*content));
  parts.push_back(plain_value_of(state[1]));
  parts.push_back(plain_value_of(state[2], read_tensor));
  return stream;
}

std::optional<Value> rebuild_namespace(Node object, const TensorReader& read_tensor) {
  Value space = Value::call(object.name(), {});
  if (object.state().kind() == Kind::kNone) return space;
  if (object.state().kind() != Kind::kDict) return std::nullopt;
  space.attributes.push_back(plain_value_of(object.state(), read_tensor));
  return space;
}

/// Python 3 fills an empty deque; Python 2 passes the items to it.
std::optional<Value> rebuild_deque(Node object, const TensorReader& read_tensor) {
  const Node arguments = object.arguments();
  Node items = object.contents();
  if (items.kind() == Kind::kNone && arguments.size() > 0) items = arguments[0];
  Value deque = Value::call(object.name(), {{.kind = Value::Kind::kList}});
  if (is_container(items.kind())) deque.items[0].items = items_of(items, read_tensor);
  if (arguments.size() > 1) deque.items.push_back(plain_value_of(arguments[1]));
  return deque;
}

/// Before 3.10, Python writes "1/3". Fraction would also work out "1e999999999".
std::optional<Value> rebuild_fraction(Node object, const TensorReader& read_tensor) {
  const Node arguments = object.arguments();
  if (arguments.size() != 1 || arguments[0].kind() != Kind::kString) {
    return rebuild_from_arguments(object, read_tensor);
  }
  if (arguments[0].text().find_first_not_of("-/0123456789") != std::string_view::npos) {
    return std::nullopt;
  }
  return Value::call(object.name(), items_of(arguments, {}));
}

/// As UUID(hex, bytes, bytes_le, fields, int), which is also how PickleWriter puts it.
std::optional<Value> rebuild_uuid(Node object, const TensorReader& /*read_tensor*/) {
  const Node arguments = object.arguments();
  const std::optional<Node> number = arguments.size() == 5 ? arguments[4] : object.attribute("int");
  if (!number) return std::nullopt;
  return Value::call(object.name(), {{}, {}, {}, {}, plain_value_of(*number)});
}

/// ZoneInfo pickles as a call of `getattr(ZoneInfo, "_unpickle")`.
bool is_time_zone(Node object) {
  const Node method = object.callable();
  if (method.kind() == Kind::kGlobal) return method.name() == "zoneinfo.ZoneInfo._unpickle";
  return method.is_call_of("builtins.getattr") && method.arguments().size() == 2 &&
         method.arguments()[0].name() == "zoneinfo.ZoneInfo";
}

std::optional<Value> rebuild_time_zone(Node object, const TensorReader& /*read_tensor*/) {
  return Value::call("zoneinfo.ZoneInfo",
                     {Value::of_string(std::string(object.arguments()[0].text()))});
}

std::optional<Value> rebuild_layout(Node object, const TensorReader& /*read_tensor*/) {
  const std::string_view name = object.arguments()[0].text();
  if (!is_harmless_constant(name)) return std::nullopt;
  return Value::of(Value::Kind::kConstant, std::string(name));
}

std::optional<Value> rebuild_numpy(Node object, const TensorReader& /*read_tensor*/) {
  return numpy_value_of(object);
}

using Rebuilder = std::optional<Value> (*)(Node object, const TensorReader& read_tensor);

struct SpecialClass {
  std::string_view name;
  Rebuilder rebuild;
};

constexpr auto kSpecialClasses = std::to_array<SpecialClass>({
    {"_codecs.encode", rebuild_bytes},
    {"_io.BytesIO", rebuild_stream},
    {"argparse.Namespace", rebuild_namespace},
    {"builtins.bytearray", rebuild_bytearray},
    {"builtins.bytes", rebuild_bytes},
    {"collections.deque", rebuild_deque},
    {"fractions.Fraction", rebuild_fraction},
    {"torch.serialization._get_layout", rebuild_layout},
    {"types.SimpleNamespace", rebuild_namespace},
    {"uuid.UUID", rebuild_uuid},
});

/// Null unless the object's class is harmless.
Rebuilder rebuilder_of(Node object) {
  const std::string_view name = object.name();
  const auto* special = std::ranges::find(kSpecialClasses, name, &SpecialClass::name);
  if (special != kSpecialClasses.end()) return special->rebuild;
  if (std::ranges::count(kHarmlessClasses, name, &HarmlessClass::name) > 0) {
    return rebuild_from_arguments;
  }
  if (is_time_zone(object)) return rebuild_time_zone;
  return is_numpy_object(object) ? rebuild_numpy : nullptr;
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
    } else if (kind == Kind::kObject && (dict_view_of(node) || rebuilder_of(node) != nullptr)) {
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

size_t DictView::size() const {
  if (!items) return 0;
  return items->kind() == Kind::kDict ? items->size() / 2 : items->size();
}

Node DictView::key(size_t i) const {
  const Node all = items.value();
  return all.kind() == Kind::kDict ? all[2 * i] : all[i][0];
}

Node DictView::value(size_t i) const {
  const Node all = items.value();
  return all.kind() == Kind::kDict ? all[2 * i + 1] : all[i][1];
}

std::optional<DictView> dict_view_of(Node node) {
  if (node.kind() == Kind::kDict) return DictView{"", node};
  if (node.kind() != Kind::kObject || !node.name().starts_with("collections.")) return std::nullopt;
  const auto if_dict = [](Node part) {
    return part.kind() == Kind::kDict ? std::optional(part) : std::nullopt;
  };
  const std::string_view name = node.name();
  const Node arguments = node.arguments();
  if (name == "collections.OrderedDict") {
    if (arguments.size() == 0) {
      return DictView{name, if_dict(node.contents()), if_dict(node.state())};
    }
    if (arguments[0].kind() == Kind::kList) {
      return DictView{name, arguments[0], if_dict(node.state())};
    }
  }
  if (name == kCounterClass && arguments.size() == 1 && if_dict(arguments[0])) {
    return DictView{name, arguments[0]};
  }
  if (name != kDefaultDictClass) return std::nullopt;
  if (arguments.size() == 0) return DictView{name, if_dict(node.contents())};
  // With a factory that is the user's own code, only its items can be kept.
  if (arguments[0].kind() != Kind::kGlobal || !is_harmless_constant(arguments[0].name())) {
    return DictView{"", if_dict(node.contents())};
  }
  return DictView{name, if_dict(node.contents()), arguments[0]};
}

std::optional<std::string> bytes_in(Node node) {
  if (node.kind() == Kind::kBytes || node.kind() == Kind::kByteArray || node.is_old_string()) {
    return std::string(node.text());
  }
  if (node.is_call_of("builtins.bytes") && node.arguments().size() == 0) return "";
  return node.is_call_of("_codecs.encode") ? latin1_bytes(node.arguments()) : std::nullopt;
}

Value inline_tensor(std::string_view type, std::string_view dtype, const Shape& shape,
                    std::string bytes) {
  Value sizes{.kind = Value::Kind::kTuple};
  for (const int64_t size : shape) sizes.items.push_back(Value::of_int(size));
  Value tensor = Value::of(Value::Kind::kInlineTensor, std::string(type));
  tensor.items.push_back(Value::of_string(std::string(dtype)));
  tensor.items.push_back(std::move(sizes));
  tensor.items.push_back(bytes_value(std::move(bytes)));
  return tensor;
}

void check_expansion(const Pickle& pickle) {
  const uint64_t limit = limits::kExpansionBytes + limits::kExpansionFactor * pickle.byte_size();
  ExpansionCheck(std::min(limit, limits::kMaxExpansionBytes)).visit(pickle.root(), 0);
}

Value plain_value_of(Node node, const TensorReader& read_tensor) {
  if (const std::optional<DictView> view = dict_view_of(node)) {
    Value dict = Value::of(Value::Kind::kDict, std::string(view->class_name));
    dict.items.reserve(2 * view->size());
    for (size_t i = 0; i < view->size(); ++i) {
      dict.items.push_back(plain_value_of(view->key(i), read_tensor));
      dict.items.push_back(plain_value_of(view->value(i), read_tensor));
    }
    if (view->attributes) dict.attributes = {plain_value_of(*view->attributes, read_tensor)};
    return dict;
  }
  std::optional<Value> known;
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
      if (!node.is_old_string() || is_utf8(node.text())) {
        return Value::of_string(std::string(node.text()));
      }
      [[fallthrough]];
    case Kind::kBytes:
      return bytes_value(std::string(node.text()));
    case Kind::kByteArray:
      return Value::call("builtins.bytearray", {bytes_value(std::string(node.text()))});
    case Kind::kList:
      return Value::holding(Value::Kind::kList, items_of(node, read_tensor));
    case Kind::kTuple:
      return Value::holding(Value::Kind::kTuple, items_of(node, read_tensor));
    case Kind::kSet:
    case Kind::kFrozenSet:
      return Value::call(node.kind() == Kind::kSet ? "builtins.set" : "builtins.frozenset",
                         {Value::holding(Value::Kind::kList, items_of(node, read_tensor))});
    case Kind::kGlobal:
      if (!is_harmless_constant(node.name())) break;
      return Value::of(Value::Kind::kConstant, std::string(node.name()));
    case Kind::kObject:
      if (const Rebuilder rebuild = rebuilder_of(node)) {
        known = rebuild(node, read_tensor);
        break;
      }
      [[fallthrough]];
    default:
      if (read_tensor) known = read_tensor(node);
  }
  return known ? std::move(*known) : Value::of(Value::Kind::kUnknown, class_name_of(node));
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
