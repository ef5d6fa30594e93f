#pragma once

#include "cli/command.h"

namespace headrace::cli {

// One file for each.
void add_bench(Command& program);
void add_run(Command& program);
void add_compare(Command& program);
void add_report(Command& program);
void add_prepare(Command& program);
void add_convert(Command& program);
void add_check(Command& program);
void add_ls(Command& program);
void add_cp(Command& program);
void add_inspect(Command& program);
void add_plan(Command& program);
void add_serve(Command& program);
void add_cache(Command& program);
void add_workers(Command& program);

/// In the order of the help.
inline void add_commands(Command& program) {
  add_bench(program);
  add_run(program);
  add_compare(program);
  add_report(program);
  add_prepare(program);
  add_check(program);
  add_ls(program);
  add_cp(program);
  add_inspect(program);
  add_plan(program);
  add_convert(program);
  add_serve(program);
  add_cache(program);
  add_workers(program);
}

/// Parses the command line and runs the command that it names.
int dispatch(int argc, char** argv, const std::stop_token& stop);

}  // namespace headrace::cli
