#pragma once

#include <functional>
#include <stop_token>
#include <string>
#include <string_view>

#include "store/check/finding.h"
#include "store/store.h"

// `headrace check`: tries on one store all that Headrace relies on.
namespace headrace::check {

struct Options {
  StorageOptions storage;
  bool read_only = false;
  /// The largest transfer that is timed, and so the memory that the check takes.
  uint64_t max_bytes = 512 * kMiB;
  /// If set, saves tensors from a device to `url` and loads them back. `url` is empty if nothing
  /// may be written to the store.
  std::function<Finding(const std::string& url, const StorageOptions& storage)> round_trip;
};

/// Gets each finding as it is made. Its texts are safe to publish.
using Report = std::function<void(std::string_view name, const Finding& finding)>;

/// Writes only below a new prefix of `url`, and removes that even when it is stopped. Throws for a
/// bad URL or option, and kCancelled; a fault of the store is a finding.
void check_store(std::string_view url, Options options, const Report& report,
                 const std::stop_token& stop);

}  // namespace headrace::check
