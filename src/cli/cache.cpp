#include <fmt/format.h>

#include "base/text.h"
#include "base/units.h"
#include "bench/report/document.h"
#include "bench/staging/fixtures.h"
#include "cli/commands.h"

namespace headrace::cli {

void add_cache(Command& program) {
  const auto glob = std::make_shared<std::string>();
  Command command = program.subcommand("cache", "List or remove the cached fixtures",
                                       "headrace cache --remove 'model-*'");
  command.option("--remove", "GLOB", "Remove the fixtures whose names match", *glob);
  command.action([glob](const std::stop_token& /*stop*/) {
    if (!glob->empty()) bench::remove_fixtures(*glob);
    bench::Table table{{"fixture", "size"}};
    uint64_t total = 0;
    for (const auto& [name, bytes] : bench::list_fixtures()) {
      table.rows.push_back({name, format_bytes(bytes)});
      total += bytes;
    }
    bench::print_section(
        {format_bytes(total) + " of fixtures in " + cache_directory(), {}, {table}});
    if (const std::vector<std::string> strangers = bench::list_strangers(); !strangers.empty()) {
      fmt::print(stderr, "Left alone, with no sign that Headrace made them: {}\n",
                 printable(join(strangers, ", ")));
    }
    return kSuccess;
  });
}

}  // namespace headrace::cli
