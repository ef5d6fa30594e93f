#pragma once

#include <optional>

#include "base/units.h"
#include "cli/command.h"
#include "store/files/file_list.h"

namespace headrace::cli {

inline void add_filter(Command& command, FileFilter& filter) {
  command.option("--include", "GLOB", "Take only the files that match; may be repeated",
                 [&filter](const std::string& glob) { filter.include.push_back(glob); });
  command.option("--exclude", "GLOB", "Leave out the files that match; may be repeated",
                 [&filter](const std::string& glob) { filter.exclude.push_back(glob); });
}

inline void add_progress(Command& command, std::optional<bool>& progress) {
  command.option("--progress", "on|off", "By default progress is shown only on a terminal",
                 [&progress](const std::string& text) { progress = parse_bool(text); });
}

}  // namespace headrace::cli
