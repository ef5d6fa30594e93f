#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "bench/cases/case.h"

namespace headrace::bench {

inline constexpr size_t kMaxCases = 10'000;

/// An arm as the user wrote it. Every value is one string, except the words of a command.
using ArmDraft = std::map<std::string, std::vector<std::string>>;

/// The words of a command that the user wrote as one line.
inline std::vector<std::string> shell_command(const std::string& line) {
  return {"sh", "-c", line};
}

/// A case as the user wrote it, in a suite or in flags.
struct CaseDraft {
  std::string origin;  ///< Such as "suite.yaml:12", for errors; may be empty.
  std::string name;
  std::string workload;
  /// Several values are a sweep.
  std::map<std::string, std::vector<std::string>> values;
  std::vector<ArmDraft> arms;
  StorageOptions source_options;
  StorageOptions store_options;

  /// Sets a key, or `loaders`, from one string in which commas separate values. Throws kUsage if
  /// the workload has no such key.
  void set(std::string_view key, std::string_view text);
};

struct Suite {
  std::string name;
  std::vector<CaseDraft> cases;
};

/// Parses the YAML of a suite. `origin` names it in errors.
Suite parse_suite(const std::string& text, const std::string& origin);

/// Parses one entry of a suite's `loaders` list.
ArmDraft parse_arm(const std::string& text);

/// Reads a suite file or, if there is no such file, the shipped suite of that name.
Suite load_suite(const std::string& file_or_name);

/// The text of each shipped suite, by name.
const std::map<std::string, std::string>& shipped_suites();

/// Sets a key in every case whose workload has it. Throws kUsage if none does.
void set_everywhere(Suite& suite, std::string_view key, std::string_view text);

/// Checks every value and expands the sweeps. Cases get distinct names. With `globs`, only those
/// whose names match one are returned, and each must match a case.
std::vector<Case> expand(const Suite& suite, const std::vector<std::string>& globs = {});

}  // namespace headrace::bench
