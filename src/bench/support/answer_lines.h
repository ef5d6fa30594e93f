#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>

namespace headrace::bench {

using Json = nlohmann::json;

/// Answers each line of standard input with `answer` of it, or with its error, until input ends.
void answer_lines(const std::function<Json(const Json&)>& answer);

}  // namespace headrace::bench
