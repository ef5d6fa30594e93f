#pragma once

#include <string>
#include <utility>

namespace headrace::check {

enum class Verdict {
  kPassed,
  kWarning,  ///< Headrace works, but slower or with a weaker guarantee.
  kFailed,
  kSkipped,
};

/// One line of the report. A warning and a failure have a remedy.
struct Finding {
  Verdict verdict = Verdict::kPassed;
  std::string text;
  std::string remedy;
};

inline Finding passed(std::string text) { return {Verdict::kPassed, std::move(text), ""}; }
inline Finding skipped(std::string reason) { return {Verdict::kSkipped, std::move(reason), ""}; }

}  // namespace headrace::check
