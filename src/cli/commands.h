#pragma once

#include "cli/command.h"

namespace headrace::cli {

// One file for each.
void add_inspect(Command& program);
void add_serve(Command& program);

/// In the order of the help.
inline void add_commands(Command& program) {
  add_inspect(program);
  add_serve(program);
}

/// Parses the command line and runs the command that it names.
int dispatch(int argc, char** argv, const std::stop_token& stop);

}  // namespace headrace::cli
