#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "bindings.h"
#include "tensor/checkpoint.h"
#include "tensor/formats/plain_values.h"

namespace headrace::python {
namespace {

using namespace nb::literals;
using Kind = Value::Kind;

/// The readers only let through the names of harmless classes and constants.
nb::object import_name(const std::string& name) {
  const size_t dot = name.rfind('.');
  return nb::module_::import_(name.substr(0, dot).c_str()).attr(name.c_str() + dot + 1);
}

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// Builds Python objects from plain data.
struct Builder {
  /// Takes an inline tensor's type, dtype, shape and bytes.
  nb::callable make_tensor;
  /// What goes in the places of a structure, by flat name.
  nb::dict leaves;

  nb::list build_items(const Value& value) const {
    nb::list items;
    for (const Value& item : value.items) items.append(build(item));
    return items;
  }

  /// Null for a branch that has lost all of its leaves, which is left out in turn.
  nb::object build_sequence(const Value& value) const {
    nb::list items;
    bool kept = value.items.empty();
    for (const Value& item : value.items) {
      const nb::object built = build(item);
      kept = kept || built.is_valid();
      items.append(built.is_valid() ? built : nb::none());
    }
    if (!kept) return {};
    return value.kind == Kind::kList ? nb::object(items) : nb::tuple(items);
  }

  nb::object build_dict(const Value& value) const {
    nb::object dict = value.text.empty() ? nb::dict() : import_name(value.text)();
    for (size_t i = 0; i < value.items.size(); i += 2) {
      if (const nb::object item = build(value.items[i + 1])) dict[build(value.items[i])] = item;
    }
    if (!value.items.empty() && nb::len(dict) == 0) return {};
    for (const Value& attributes : value.attributes) {
      if (value.text == kDefaultDictClass) {
        dict.attr("default_factory") = build(attributes);
      } else if (!find_unknown_class(attributes)) {
        set_state(dict, attributes);
      }
    }
    return dict;
  }

  void set_state(nb::handle object, const Value& state) const {
    if (state.kind == Kind::kDict) {
      object.attr("__dict__").attr("update")(build(state));
    } else {
      object.attr("__setstate__")(build(state));
    }
  }

  nb::object build_call(const Value& value) const {
    nb::object result = import_name(value.text)(*build_items(value));
    for (const Value& state : value.attributes) set_state(result, state);
    return result;
  }

  nb::object build(const Value& value) const {
    const std::string& text = value.text;
    switch (value.kind) {
      case Kind::kNone:
        return nb::none();
      case Kind::kBool:
        return nb::bool_(value.integer != 0);
      case Kind::kInt:
        return nb::int_(value.integer);
      case Kind::kBigInt:
        return import_name("builtins.int")
            .attr("from_bytes")(nb::bytes(text.data(), text.size()), "little", "signed"_a = true);
      case Kind::kFloat:
        return nb::float_(value.real);
      case Kind::kString:
        return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogatepass"));
      case Kind::kBytes:
        return nb::bytes(text.data(), text.size());
      case Kind::kList:
      case Kind::kTuple:
        return build_sequence(value);
      case Kind::kDict:
        return build_dict(value);
      case Kind::kConstant:
        return import_name(text);
      case Kind::kCall:
        return build_call(value);
      case Kind::kInlineTensor:
        return make_tensor(text, *build_items(value));
      case Kind::kLeaf:
        return nb::borrow(PyDict_GetItem(leaves.ptr(), nb::cast(text).ptr()));
      case Kind::kUnknown:
        break;
    }
    fail(ErrorKind::kInvalidData, "a key is a {}, which only running its code could rebuild", text);
  }

  /// Python's own objections, such as to a list for a key, are faults of the file.
  nb::object build_checked(const Value& value, const std::string& context) const {
    try {
      return with_context(context, [&] { return build(value); });
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
      fail(ErrorKind::kInvalidData, "{}: {}", context, nb::str(error.value()).c_str());
    }
  }
};

std::string remedy_for(const Checkpoint& checkpoint, const std::string& name,
                       std::string_view unknown) {
  std::string_view to_keep = "use torch.load with weights_only=False";
  if (checkpoint.format == Format::kDcp) {
    to_keep = checkpoint.values.at(name).archive_size > 0 ? "give trusted=True to a Reader"
                                                          : "use torch's own reader";
  }
  return fmt::format("if you trust the checkpoint, {}{}", to_keep,
                     names_weights(unknown)
                         ? ""
                         : "; to do without the value, leave it out of the keys or give "
                           "skip_unknown=True to load");
}

nb::typed<nb::dict, nb::str, nb::any> read_python_values(const Checkpoint& checkpoint,
                                                         const std::vector<std::string>& names,
                                                         bool skip_unknown,
                                                         const nb::callable& make_tensor,
                                                         IoCounters& counters) {
  std::vector<Value> values;
  run_interruptibly([&](std::stop_token stop) {
    values = read_values(checkpoint, names, {std::move(stop), &counters});
  });
  const Builder builder{make_tensor};
  nb::dict result;
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string context = fmt::format("{}: '{}'", checkpoint.location.url(), names[i]);
    if (const std::optional<std::string> unknown = find_unknown_class(values[i])) {
      // Leaving out all there is would pass for an empty checkpoint.
      if (checkpoint.structure.kind == Kind::kLeaf) {
        fail(ErrorKind::kInvalidData,
             "{}: is one object that holds a {}, which only running its code could rebuild; if you "
             "trust it, use torch.load with weights_only=False, and save its state_dict()",
             checkpoint.location.url(), *unknown);
      }
      if (skip_unknown) continue;
      fail(ErrorKind::kInvalidData, "{} holds a {}, which only running its code could rebuild; {}",
           context, *unknown, remedy_for(checkpoint, names[i], *unknown));
    }
    result[nb::cast(names[i])] = builder.build_checked(values[i], context);
  }
  return result;
}

nb::typed<nb::list, nb::bytes> read_python_archives(const Checkpoint& checkpoint,
                                                    const std::vector<std::string>& names,
                                                    IoCounters& counters) {
  std::vector<std::string> archives;
  run_interruptibly([&](std::stop_token stop) {
    archives = read_value_archives(checkpoint, names, {std::move(stop), &counters});
  });
  nb::list result;
  for (const std::string& bytes : archives) result.append(nb::bytes(bytes.data(), bytes.size()));
  return result;
}

nb::object nest(const Checkpoint& checkpoint, const nb::dict& leaves,
                const nb::callable& make_tensor) {
  const Builder builder{make_tensor, leaves};
  const nb::object nested = builder.build_checked(checkpoint.structure, checkpoint.location.url());
  return nested.is_valid() ? nested : nb::dict();
}

}  // namespace

void bind_values(nb::module_& module) {
  module.def("read_values", read_python_values, "checkpoint"_a, "names"_a, "skip_unknown"_a,
             "make_tensor"_a, "counters"_a);
  module.def("read_value_archives", read_python_archives, "checkpoint"_a, "names"_a, "counters"_a);
  module.def("nest", nest, "checkpoint"_a, "leaves"_a, "make_tensor"_a);
}

}  // namespace headrace::python
