#include "bench/workloads/ingest/parquet_helper.h"

#include "base/error.h"
#include "bench/running/ranks.h"
#include "bench/support/json.h"

namespace headrace::bench {
namespace {

constexpr double kParquetTimeoutSeconds = 3600;

}  // namespace

ParquetHelper::ParquetHelper() {
  const std::vector<std::string> command = python_command("headrace.bench.ingest.parquet");
  group_.add(std::make_unique<Process>("the Parquet helper", command, EnvironmentChanges()));
}

Json ParquetHelper::call(const std::string& function, Json arguments, const std::stop_token& stop) {
  arguments["function"] = function;
  Json reply = group_.ask({&arguments, 1}, kParquetTimeoutSeconds, stop).messages.front();
  if (reply.contains("skip"))
    fail(ErrorKind::kUsage, "Parquet needs Python and pyarrow: {}",
         reply["skip"].get<std::string>());
  return reply;
}

}  // namespace headrace::bench
