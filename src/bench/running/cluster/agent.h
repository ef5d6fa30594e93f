#pragma once

#include <string>

namespace headrace::bench {

/// Raised whenever the messages between the harness and its agents change.
inline constexpr int kAgentProtocol = 1;

/// Starts, asks and measures workers for a harness on another host. One agent runs under each Ray
/// actor or process of a job, and holds the workers of every arm there. It answers lines of JSON on
/// standard input and output, and never waits long for a worker, so that a failure on one host is
/// seen while the other hosts are stuck in a collective.
void run_agent();

/// Equal for the processes that share a kernel and a loopback interface.
std::string machine_identity();

}  // namespace headrace::bench
