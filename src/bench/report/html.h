#pragma once

#include <string>

#include "bench/results/result.h"

namespace headrace::bench {

/// One page that needs no script and fetches nothing.
std::string render_html(const Result& result);

}  // namespace headrace::bench
