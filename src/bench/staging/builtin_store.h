#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "bench/support/process.h"
#include "serve/server.h"

namespace headrace::bench {

/// The built-in store in a process of its own, so that no loader is charged for its CPU time.
class BuiltinStore {
 public:
  BuiltinStore(const serve::ServerOptions& options, std::stop_token stop);

  std::string endpoint(int listener) const;
  std::vector<serve::Meter> meters();
  double cpu_seconds();
  void record_requests();
  /// For each listener, what it has served since `record_requests`.
  std::vector<std::vector<RequestRecord>> take_requests();

 private:
  Json ask(const Json& message);

  std::stop_token stop_;
  ProcessGroup process_;
  std::string scheme_;
  std::vector<int> ports_;
};

/// The other end of BuiltinStore: serves until standard input ends.
void run_builtin_store();

}  // namespace headrace::bench
