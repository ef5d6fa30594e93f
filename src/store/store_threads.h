#pragma once

#include <functional>

namespace headrace {

/// Starts a thread that nobody joins and that takes no signals, SIGPIPE among them.
void start_background_thread(const char* name, std::function<void()> body);

/// Runs `task`, which must not throw, on the process's pool for reads of local files.
void run_on_file_thread(std::function<void()> task);

/// The same on the pool for look-ups of host names.
void run_on_name_thread(std::function<void()> task);

}  // namespace headrace
