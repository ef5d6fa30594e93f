#pragma once

#include <string>
#include <vector>

#include "base/environment.h"

namespace headrace::credentials {

/// The status of a program that could not be started, as in a shell.
inline constexpr int kNotInstalled = 127;

struct ToolResult {
  int status = 0;
  std::string output;
  std::string errors;
};

/// Runs a program from that environment's path, without a shell or input. One that hangs is killed
/// and fails.
ToolResult run_tool(std::vector<std::string> command, const Environment& environment);

}  // namespace headrace::credentials
