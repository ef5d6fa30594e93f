#pragma once

#include <functional>

#include "tensor/formats/pickle.h"
#include "tensor/formats/torch_types.h"
#include "tensor/value.h"

namespace headrace {

/// The `text` of an inline tensor that was not torch's.
inline constexpr std::string_view kNumpyArray = "numpy.ndarray";
inline constexpr std::string_view kNumpyScalar = "numpy.generic";

/// The keys and values of a dict, OrderedDict, Counter or defaultdict.
struct DictView {
  std::string_view class_name;  ///< As `Value::Kind::kDict` has it.
  std::optional<Pickle::Node> items;
  std::optional<Pickle::Node> attributes;

  size_t size() const { return items ? items->size() / 2 : 0; }
  Pickle::Node key(size_t i) const { return (*items)[2 * i]; }
  Pickle::Node value(size_t i) const { return (*items)[2 * i + 1]; }
};

std::optional<DictView> dict_view_of(Pickle::Node node);

/// How much memory the plain values of a pickle of this size may take.
uint64_t expansion_limit(uint64_t pickle_bytes);

/// Throws kInvalidData if `node`, with what it shares written out, is nested too deeply or takes
/// more than `limit` bytes. Call it first: the other functions that walk a graph rely on it.
void check_expansion(Pickle::Node node, uint64_t limit);

/// Gives the row-major bytes of a tensor.
using TensorReader = std::function<std::string(const TensorView&)>;

/// `node` as plain data. Without `read_tensor`, a tensor inside it counts as unknown.
Value plain_value_of(Pickle::Node node, const TensorReader& read_tensor = {});

/// The name of the first unknown class inside `value`.
std::optional<std::string> find_unknown_class(const Value& value);

}  // namespace headrace
