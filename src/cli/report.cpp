#include "bench/report/report.h"

#include <unistd.h>

#include "base/file.h"
#include "bench/report/timeline.h"
#include "cli/commands.h"

namespace headrace::cli {

void add_report(Command& program) {
  struct Arguments {
    std::string result;
    std::string format = "text";
    std::string trace;
  };
  const auto arguments = std::make_shared<Arguments>();
  Command command = program.subcommand("report", "Print a stored result",
                                       "headrace report results/quick --format html > report.html");
  command.required("RESULT", "A result.json, or its folder", arguments->result);
  command.option("--format", "NAME", "text, markdown, csv or html (default: text)",
                 arguments->format);
  command.option("--trace", "FILE", "Also write the requests as a trace for Perfetto",
                 arguments->trace);
  command.action([arguments](const std::stop_token& /*stop*/) {
    const bench::Result result = bench::read_result(arguments->result);
    write_all(STDOUT_FILENO, bench::render_report(result, arguments->format), "standard output");
    if (!arguments->trace.empty()) write_file(arguments->trace, bench::render_trace(result));
    return kSuccess;
  });
}

}  // namespace headrace::cli
