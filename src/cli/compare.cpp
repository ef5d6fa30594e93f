#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/report/comparison.h"
#include "cli/bench_flags.h"
#include "cli/commands.h"

namespace headrace::cli {
namespace {

/// "10" and "10%" are both 0.1.
double parse_percent(std::string_view text) {
  text = trim(text);
  if (text.ends_with('%')) text.remove_suffix(1);
  const double percent = parse_number(text);
  if (percent < 0) fail(ErrorKind::kUsage, "{} is negative; give a percentage such as 10", percent);
  return percent / 100;
}

}  // namespace

void add_compare(Command& program) {
  struct Arguments {
    std::string a;
    std::string b;
    bench::ComparisonOptions options;
    bool markdown = false;
  };
  const auto arguments = std::make_shared<Arguments>();
  bench::ComparisonOptions& options = arguments->options;
  Command command =
      program.subcommand("compare", "Say whether B is faster or slower than A",
                         "headrace compare results/main results/branch --fail-on-regression 10");
  command.required("A", "A result.json, or its folder", arguments->a);
  command.option("B", "", "Another; leave it out to compare two --arms of A", arguments->b);
  command.option("--arms", "A,B", "Compare these two arms, not each with its namesake",
                 [&options](const std::string& text) {
                   const std::vector<std::string> names = split(text, ',');
                   if (names.size() != 2) fail(ErrorKind::kUsage, "give two names, as in old,new");
                   options.arm_a = trim(names[0]);
                   options.arm_b = trim(names[1]);
                 });
  command.option("--fail-on-regression", "PERCENT",
                 "Exit with 1 if B is worse by more than this, or a loader did not run",
                 [&options](const std::string& text) { options.tolerance = parse_percent(text); });
  const bench::Key format{
      "format", bench::KeyType::kWord, "The output", "text", {"text", "markdown"}};
  add_key_flag(command, format, [&markdown = arguments->markdown, format](const std::string& text) {
    markdown = bench::format_value(format.parse(text)) == "markdown";
  });

  command.action([arguments](const std::stop_token& /*stop*/) {
    const bool one_result = arguments->b.empty();
    if (one_result && arguments->options.arm_a.empty()) {
      fail(ErrorKind::kUsage, "give a second result, or two arms of this one with --arms A,B");
    }
    const bench::Result a = bench::read_result(arguments->a);
    const bench::Result b = one_result ? bench::Result() : bench::read_result(arguments->b);
    const bench::Comparison comparison =
        bench::compare_results(a, one_result ? a : b, arguments->options);
    if (arguments->markdown) {
      fmt::print("{}", bench::render_markdown(comparison.section));
    } else {
      bench::print_section(comparison.section);
    }
    return comparison.regression ? kFailure : kSuccess;
  });
}

}  // namespace headrace::cli
