#pragma once

#include <functional>

#include "tensor/formats/pickle.h"
#include "tensor/formats/torch_types.h"
#include "tensor/value.h"

namespace headrace {

inline constexpr std::string_view kCounterClass = "collections.Counter";
inline constexpr std::string_view kDefaultDictClass = "collections.defaultdict";

/// The keys and values of a dict, OrderedDict, Counter or defaultdict.
struct DictView {
  std::string_view class_name;  ///< As `Value::Kind::kDict` has it.
  /// A dict, or the list of pairs that Python 2 makes an OrderedDict from.
  std::optional<Pickle::Node> items;
  std::optional<Pickle::Node> attributes;  ///< As `Value::attributes` has them.

  size_t size() const;
  Pickle::Node key(size_t i) const;
  Pickle::Node value(size_t i) const;
};

std::optional<DictView> dict_view_of(Pickle::Node node);

/// The content of a `bytes` object, as any protocol or Python writes one.
std::optional<std::string> bytes_in(Pickle::Node node);

Value inline_tensor(std::string_view type, std::string_view dtype, const Shape& shape,
                    std::string bytes);

/// Throws kInvalidData if the pickle, with what it shares written out, is nested too deeply or
/// takes too much memory. Call it first: the other functions that walk a graph rely on it.
void check_expansion(const Pickle& pickle);

/// Gives the inline tensor that an object stands for, if any.
using TensorReader = std::function<std::optional<Value>(Pickle::Node)>;

/// `node` as plain data. Without `read_tensor`, a tensor inside it counts as unknown.
Value plain_value_of(Pickle::Node node, const TensorReader& read_tensor = {});

/// The name of the first unknown class inside `value`.
std::optional<std::string> find_unknown_class(const Value& value);

}  // namespace headrace
