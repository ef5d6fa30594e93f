#pragma once

#include <optional>
#include <string>

#include "tensor/formats/pickle.h"
#include "tensor/value.h"

// How NumPy's arrays, scalars and dtypes appear in a pickle.
namespace headrace {

/// The `text` of an inline tensor that was not torch's. Its dtype is a code that `numpy.dtype`
/// takes, such as "f4", ">i8", "U12" or "M8[1s]".
inline constexpr std::string_view kNumpyArray = "numpy.ndarray";
inline constexpr std::string_view kNumpyScalar = "numpy.generic";
inline constexpr std::string_view kNumpyDtype = "numpy.dtype";

/// Whether `numpy_value_of` looks at what the object holds.
bool is_numpy_object(Pickle::Node object);

/// Unset for arrays of objects or of records.
std::optional<Value> numpy_value_of(Pickle::Node object);

/// A scalar as Python's `str` shows it, if it is an integer or text.
std::optional<std::string> numpy_scalar_text(const Value& value);

}  // namespace headrace
