#include "bench/workloads/ingest/python_helper.h"

#include "base/error.h"
#include "bench/running/ranks.h"
#include "bench/support/json.h"

namespace headrace::bench {
namespace {

constexpr double kHelperTimeoutSeconds = 3600;

}  // namespace

PythonHelper::PythonHelper(const std::string& module) : name_("the " + module + " helper") {
  const std::vector<std::string> command = python_command("headrace.bench.ingest." + module);
  group_.add(std::make_unique<Process>(name_, command, EnvironmentChanges()));
}

Json PythonHelper::call(const std::string& function, Json arguments, const std::stop_token& stop) {
  arguments["function"] = function;
  Json reply = group_.ask({&arguments, 1}, kHelperTimeoutSeconds, stop).messages.front();
  if (reply.contains("skip")) {
    fail(ErrorKind::kUsage, "{} cannot run: {}", name_, reply["skip"].get<std::string>());
  }
  return reply;
}

}  // namespace headrace::bench
