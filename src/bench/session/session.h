#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "bench/session/suite.h"

namespace headrace::bench {

struct SessionOptions {
  std::string out;    ///< The folder for result.json; empty picks a new one under results/.
  std::string trace;  ///< A file for Perfetto; empty for none.
  bool dry_run = false;
  bool resume = false;  ///< Keep the cases that `out` already holds, and run the rest.
};

/// Checks every case and says what it will cost, then runs those that fit the machine. Each card
/// goes to standard output and result.json is rewritten as a case ends. Returns false if an arm
/// failed or none ran.
bool run_session(const std::string& name, std::vector<Case> cases, const SessionOptions& options,
                 const std::stop_token& stop);

}  // namespace headrace::bench
