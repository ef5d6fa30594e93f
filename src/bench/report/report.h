#pragma once

#include <string>

#include "bench/results/result.h"

namespace headrace::bench {

/// `format` is text, markdown, csv or html; throws kUsage for another.
std::string render_report(const Result& result, std::string_view format);

}  // namespace headrace::bench
