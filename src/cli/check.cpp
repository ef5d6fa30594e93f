#include "store/check/check.h"

#include <fmt/format.h>

#include <array>
#include <csignal>
#include <cstdio>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/running/ranks.h"
#include "bench/support/json.h"
#include "bench/support/process.h"
#include "cli/commands.h"
#include "store/check/redactor.h"

namespace headrace::cli {
namespace {

using check::Finding;
using check::Verdict;

/// Importing torch from a network disk takes minutes.
constexpr double kDeviceTimeoutSeconds = 600;

/// Python does it, since only torch knows the device.
Finding round_trip(const bench::Json& request, const std::stop_token& stop) try {
  bench::ProcessGroup group;
  group.add(std::make_unique<bench::Process>("Python", bench::python_command("headrace._check"),
                                             bench::EnvironmentChanges()));
  const bench::Json reply = group.ask({&request, 1}, kDeviceTimeoutSeconds, stop).messages.front();
  if (reply.contains("skip")) fail(ErrorKind::kUsage, "{}", reply.value("skip", ""));
  const std::string remedy = reply.value("remedy", "");
  return {remedy.empty() ? Verdict::kPassed : Verdict::kFailed, reply.value("text", ""), remedy};
} catch (const Error& error) {
  if (error.kind() == ErrorKind::kCancelled) throw;
  return {Verdict::kFailed, error.what(),
          "set HEADRACE_PYTHON to an interpreter that can import headrace.torch"};
}

void print_finding(std::string_view name, const Finding& finding) {
  constexpr std::array kWords{"ok", "warn", "FAIL", "skip"};
  std::string line = fmt::format("{:6}{:13}{}\n", kWords.at(static_cast<size_t>(finding.verdict)),
                                 name, finding.text);
  if (!finding.remedy.empty()) line += fmt::format("{:19}remedy: {}\n", "", finding.remedy);
  std::fputs(line.c_str(), stdout);
  finish_output();
}

/// The log shares the terminal with the findings, so it is pasted with them.
void redact_log() {
  // Never destroyed, since the threads that log outlive `main`.
  static const auto* const redactor =
      new check::Redactor(environment_variable("HOME").value_or(""));
  set_log_sink([](LogLevel /*level*/, const std::string& line) {
    std::fputs(fmt::format("headrace: {}\n", (*redactor)(line)).c_str(), stderr);
  });
}

}  // namespace

void add_check(Command& program) {
  struct Arguments {
    std::string url;
    std::string device;
    check::Options options;
  };
  const auto arguments = std::make_shared<Arguments>();
  Command command =
      program.subcommand("check", "Try all that Headrace needs from a store, and say what to mend",
                         "headrace check s3://runs/ --device cuda");
  command.required("URL", "A bucket, prefix or folder; a file is only read", arguments->url);
  command.flag("--read-only", "Write nothing to the store", arguments->options.read_only);
  command.option("--device", "NAME", "Also save from and load to a torch device, such as cuda",
                 arguments->device);
  command.option("--size", "SIZE", "The largest transfer to time; 512MiB by default",
                 [arguments](const std::string& text) {
                   arguments->options.max_bytes = parse_bytes(text);
                   if (arguments->options.max_bytes < kMiB) {
                     fail(ErrorKind::kUsage, "must be at least 1MiB");
                   }
                 });
  command.pairs("--storage-option", "A setting of the store, such as endpoint_url=URL",
                arguments->options.storage);
  command.action([arguments](const std::stop_token& stop) {
    // A reader that goes away, as `head` does, must not prevent the clean-up.
    std::signal(SIGPIPE, SIG_IGN);
    redact_log();
    check::Options options = arguments->options;
    if (!arguments->device.empty()) {
      options.round_trip = [&](const std::string& url, const StorageOptions& storage) {
        return round_trip({{"op", "round trip"},
                           {"device", lowercase(trim(arguments->device))},
                           {"url", url},
                           {"storage_options", storage},
                           {"max_bytes", arguments->options.max_bytes}},
                          stop);
      };
    }
    uint64_t failures = 0;
    uint64_t warnings = 0;
    const check::Report report = [&](std::string_view name, const Finding& finding) {
      failures += finding.verdict == Verdict::kFailed ? 1 : 0;
      warnings += finding.verdict == Verdict::kWarning ? 1 : 0;
      print_finding(name, finding);
    };
    check::check_store(arguments->url, std::move(options), report, stop);
    fmt::print("\n{}, {}\n", counted(failures, "failure"), counted(warnings, "warning"));
    return failures == 0 ? kSuccess : kFailure;
  });
}

}  // namespace headrace::cli
