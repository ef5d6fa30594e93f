#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "store/remote/service.h"
#include "store/store.h"

namespace headrace::remote {

/// A request whose reply is small enough to keep whole: anything but a read of an object.
struct Exchange {
  std::string key;  ///< What messages name.
  http::Request request;
  /// Statuses besides 2xx that are answers, not failures.
  std::vector<int> expected;
  /// Runs on a transport thread for each 2xx reply. If it throws an Error the request is sent
  /// again, since a success may hold an error or broken XML.
  std::function<void(const http::Reply&)> parse;
  /// Whether a late copy of the request is harmless. True of reads whatever this says.
  bool hedge = false;
  std::optional<double> timeout_seconds;  ///< Unset for the service's.
  /// Runs on a transport thread before each attempt, and may add to its request.
  std::function<void(http::Request&)> amend;
};

struct Outcome {
  http::Reply reply;
  /// Whether an earlier attempt may have taken effect although it seemed to fail.
  bool repeated = false;
};

/// Calls `done` once, on a transport thread; it must neither block nor throw.
void start_exchange(Service& service, Exchange exchange, const IoContext& io,
                    std::function<void(std::exception_ptr error, Outcome outcome)> done);

/// Blocks until the outcome is known.
Outcome perform(Service& service, Exchange exchange, const IoContext& io);

}  // namespace headrace::remote
