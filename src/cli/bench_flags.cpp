#include "cli/bench_flags.h"

#include <algorithm>

#include "base/text.h"

namespace headrace::cli {
namespace {

const char* value_name_of(bench::KeyType type) {
  using enum bench::KeyType;
  switch (type) {
    case kInteger:
    case kNumber:
      return "N";
    case kPercent:
      return "PERCENT";
    case kBytes:
      return "SIZE";
    case kSeconds:
      return "TIME";
    case kBool:
      return "BOOL";
    case kWord:
      return "NAME";
    default:
      return "TEXT";
  }
}

}  // namespace

void add_key_flag(Command& command, const bench::Key& key,
                  std::function<void(const std::string&)> receive) {
  std::string flag = "--" + key.name;
  std::ranges::replace(flag, '_', '-');
  std::string help = key.help;
  if (!key.choices.empty()) help += ": " + join(key.choices, ", ");
  if (!key.default_value.empty()) help += " (default: " + key.default_value + ")";
  command.option(flag, value_name_of(key.type), help, std::move(receive));
}

void add_session_flags(Command& command, bench::SessionOptions& session) {
  command.group("Output");
  command.option("--out", "DIR", "Where result.json goes (default: a new folder in results/)",
                 session.out);
  command.option("--trace", "FILE", "Write the requests as a trace for Perfetto", session.trace);
  command.flag("--dry-run", "Print the bytes, requests and cost, and stop", session.dry_run);
  command.flag("--resume", "Keep the cases that finished in --out, and run the rest",
               session.resume);
}

void add_source_options(Command& command, StorageOptions& options) {
  command.pairs("--source-option", "A setting of the source's store, such as endpoint_url=URL",
                options);
}

void add_store_options(Command& command, StorageOptions& options) {
  command.pairs("--store-option", "A setting of the bucket that --store names", options);
}

}  // namespace headrace::cli
