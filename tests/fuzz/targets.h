#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/error.h"

namespace headrace::fuzz {

/// Parses one input. It may throw an Error; any other exception is a finding.
using Target = void (*)(std::string_view input);
using Targets = std::map<std::string, Target>;

Targets checkpoint_targets();
Targets dataset_targets();
Targets jpeg_targets();
Targets protocol_targets();
Targets setting_targets();

/// Reports a finding unless `promise` is kept.
void require(bool kept, const char* promise);

/// A folder of this process's own, removed when it exits.
const std::string& scratch_folder();

/// Gives one input to several parsers. Throws only if all of them refuse it.
template <typename... Parsers>
void try_each(const Parsers&... parsers) {
  size_t refusals = 0;
  const auto attempt = [&](const auto& parser) {
    try {
      parser();
    } catch (const Error&) {
      if (++refusals == sizeof...(parsers)) throw;
    }
  };
  (attempt(parsers), ...);
}

}  // namespace headrace::fuzz
