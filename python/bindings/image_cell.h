#pragma once

#include "bindings.h"
#include "image/cell.h"

namespace headrace::python {

/// None, a bool, an int, a float, a str, bytes, or what JSON holds.
nb::object to_python(const image::Cell& cell);

}  // namespace headrace::python
