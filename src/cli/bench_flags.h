#pragma once

#include <functional>
#include <string>

#include "bench/cases/params.h"
#include "bench/session/session.h"
#include "cli/command.h"

// The flags that several benchmark commands have.
namespace headrace::cli {

/// Declares a suite's key as a flag: `ranks_per_host` is `--ranks-per-host`.
void add_key_flag(Command& command, const bench::Key& key,
                  std::function<void(const std::string&)> receive);

void add_session_flags(Command& command, bench::SessionOptions& session);
void add_source_options(Command& command, StorageOptions& options);
void add_store_options(Command& command, StorageOptions& options);

}  // namespace headrace::cli
