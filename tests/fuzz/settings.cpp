#include <cmath>

#include "base/units.h"
#include "bench/session/suite.h"
#include "serve/faults.h"
#include "targets.h"

namespace headrace::fuzz {
namespace {

void suite_file(std::string_view input) {
  const std::string text(input);
  try_each(
      [&] {
        const std::vector<bench::Case> cases = bench::expand(bench::parse_suite(text, "suite"));
        require(cases.size() <= bench::kMaxCases, "a sweep is within its limit");
        for (const bench::Case& point : cases) {
          require(point.hosts() >= 1 && point.ranks() <= bench::kMaxRanks, "ranks are in range");
        }
      },
      [&] { bench::parse_arm(text); });
}

/// The value of a flag: a fault spec, a size, a time or a number.
void flag_value(std::string_view input) {
  try_each(
      [&] {
        Random random(1);
        serve::FaultSpec(input).draw(serve::Operation::kRead, random);
      },
      [&] { format_bytes(parse_bytes(input)); }, [&] { format_seconds(parse_seconds(input)); },
      [&] { parse_integer(input); }, [&] { parse_bool(input); },
      [&] { require(std::isfinite(parse_number(input)), "a number is finite"); });
}

}  // namespace

Targets setting_targets() { return {{"suite", suite_file}, {"flag-value", flag_value}}; }

}  // namespace headrace::fuzz
