#pragma once

#include <functional>
#include <string>
#include <vector>

#include "store/store.h"

namespace headrace::bench {

/// Calls `write` while `folder` holds `kUnfinishedMarker`, so that Headrace refuses to read it even
/// if this process is killed. If `write` fails, `made_keys` names the files to remove, and the
/// marker goes with them. Leave it empty if `write` replaces files, which cannot be undone.
void fill_folder(const Location& folder, const std::function<void()>& write,
                 const std::function<std::vector<std::string>()>& made_keys, const IoContext& io);

/// Tells the user about the files and folders that were not copied, if any.
void report_left_out(std::string_view what, const std::vector<std::string>& names);

}  // namespace headrace::bench
