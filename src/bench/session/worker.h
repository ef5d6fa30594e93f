#pragma once

#include <stop_token>

namespace headrace::bench {

/// Serves as the worker of a native loader, on standard input and output.
void run_worker(const std::stop_token& stop);

}  // namespace headrace::bench
