#include "serve/faults.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

namespace headrace::serve {
namespace {

/// The faults, in the order of FaultKind, and then the other settings.
const std::vector<std::string> kNames = {"throttle",  "error",   "reset",        "cut",
                                         "stall",     "drip",    "error-in-200", "short-page",
                                         "expired",   "replace", "ignore-range", "flip-up",
                                         "flip-down", "mixed",   "seed"};

/// `mixed` draws from the kinds before this one: those that retrying alone overcomes.
constexpr auto kMixedKinds = static_cast<size_t>(FaultKind::kExpired);
constexpr double kMaxSeconds = 3600;

bool can_strike(FaultKind kind, Operation operation) {
  switch (kind) {
    case FaultKind::kErrorIn200:
      return operation == Operation::kCompleteUpload;
    case FaultKind::kShortPage:
      return operation == Operation::kList;
    case FaultKind::kFlipUp:
      return operation == Operation::kWrite;
    case FaultKind::kFlipDown:
    case FaultKind::kReplace:
    case FaultKind::kIgnoreRange:
      return operation == Operation::kRead;
    default:
      return true;
  }
}

/// Zero for a fault that takes no time.
double default_seconds(std::string_view name) {
  if (name == "stall") return 5;
  if (name == "drip") return 2;
  return name == "mixed" ? 0.2 : 0;
}

double parse_share(std::string_view text) {
  text = trim(text);
  const double share = text.ends_with('%') ? parse_number(text.substr(0, text.size() - 1)) / 100
                                           : parse_number(text);
  if (!(share >= 0 && share <= 1)) {
    fail(ErrorKind::kUsage, "'{}' is not a share of the requests; use 0% to 100%", text);
  }
  return share;
}

}  // namespace

FaultSpec::FaultSpec(std::string_view text) {
  std::set<std::string> seen;
  for (const std::string& item : split(text, ',')) {
    if (trim(item).empty() || lowercase(trim(item)) == "none") continue;
    with_context(fmt::format("faults: '{}'", trim(item)), [&] {
      const size_t equals = item.find('=');
      std::string name = lowercase(trim(item.substr(0, equals)));
      std::replace(name.begin(), name.end(), '_', '-');
      if (equals == std::string::npos || item.find('=', equals + 1) != std::string::npos) {
        fail(ErrorKind::kUsage,
             "write NAME=SHARE with commas between, as in throttle=5%,stall=1%:5s,seed=7");
      }
      if (!seen.insert(name).second) fail(ErrorKind::kUsage, "{} is given twice", name);
      add(name, std::string_view(item).substr(equals + 1));
    });
  }
  for (const Operation operation :
       {Operation::kRead, Operation::kList, Operation::kWrite, Operation::kCompleteUpload}) {
    double total = mixed_.share;
    for (size_t i = 0; i < rules_.size(); ++i) {
      if (can_strike(static_cast<FaultKind>(i), operation)) total += rules_[i].share;
    }
    if (total > 1 + 1e-9) {
      fail(ErrorKind::kUsage,
           "faults: the shares add up to {:g}% of some requests, but a request gets one fault at "
           "most; lower them",
           total * 100);
    }
  }
}

void FaultSpec::add(std::string_view name, std::string_view value) {
  const size_t index = std::find(kNames.begin(), kNames.end(), name) - kNames.begin();
  if (index == kNames.size()) fail(ErrorKind::kUsage, "unknown; {}", suggestion(name, kNames));
  if (name == "seed") {
    seed_ = parse_integer(value);
    return;
  }
  Rule& rule = name == "mixed" ? mixed_ : rules_[index];
  const size_t colon = value.find(':');
  rule = {parse_share(value.substr(0, colon)), default_seconds(name)};
  if (colon == std::string_view::npos) return;
  if (rule.seconds == 0) fail(ErrorKind::kUsage, "only stall, drip and mixed take a duration");
  rule.seconds = parse_seconds(value.substr(colon + 1));
  if (!(rule.seconds > 0 && rule.seconds <= kMaxSeconds)) {
    fail(ErrorKind::kUsage, "the duration must be above zero and at most 1h");
  }
}

Fault FaultSpec::draw(Operation operation, Random& random) const {
  Fault fault{.late = random.below(2) == 1, .fraction = random.uniform()};
  double roll = random.uniform();
  if (roll < mixed_.share) {
    fault.seconds = mixed_.seconds;
    do {
      fault.kind = static_cast<FaultKind>(random.below(kMixedKinds));
    } while (!can_strike(fault.kind, operation));
    return fault;
  }
  roll -= mixed_.share;
  for (size_t i = 0; i < rules_.size(); ++i) {
    if (!can_strike(static_cast<FaultKind>(i), operation)) continue;
    if (roll < rules_[i].share) {
      fault.kind = static_cast<FaultKind>(i);
      fault.seconds = rules_[i].seconds;
      break;
    }
    roll -= rules_[i].share;
  }
  return fault;
}

}  // namespace headrace::serve
