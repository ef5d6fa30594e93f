#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headrace {

std::string_view trim(std::string_view text);
/// ASCII only.
std::string lowercase(std::string_view text);
/// Keeps empty pieces: "a,,b" gives three.
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& pieces, std::string_view separator);

/// Makes users' text safe to show on a terminal: control characters become "\xNN".
std::string printable(std::string_view text);

/// The end of a message about an unknown `word`: "did you mean 'x'?" when one of `known` is close,
/// else "choose from a, b, c".
std::string suggestion(std::string_view word, const std::vector<std::string>& known);

/// A variable of `Environment::current`; an empty one counts as unset.
std::optional<std::string> environment_variable(const char* name);

}  // namespace headrace
