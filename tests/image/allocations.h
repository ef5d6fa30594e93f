#pragma once

#include <cstddef>

namespace headrace::test {

/// How often it has called `operator new`.
size_t allocations_of_this_thread();

}  // namespace headrace::test
