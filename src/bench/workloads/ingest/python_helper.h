#pragma once

#include <stop_token>

#include "bench/support/process.h"

namespace headrace::bench {

/// A Python process that does some of the harness's own work.
class PythonHelper {
 public:
  /// `module` is one of headrace.bench.ingest.
  explicit PythonHelper(const std::string& module);

  /// Calls one of its functions with keyword `arguments`.
  Json call(const std::string& function, Json arguments, const std::stop_token& stop);

 private:
  std::string name_;
  ProcessGroup group_;
};

}  // namespace headrace::bench
