#pragma once

#include <stop_token>

#include "bench/support/process.h"

namespace headrace::bench {

/// The Python process that does the harness's Parquet work, through pyarrow.
class ParquetHelper {
 public:
  ParquetHelper();

  /// Calls a function of headrace.bench.ingest.parquet with keyword `arguments`.
  Json call(const std::string& function, Json arguments, const std::stop_token& stop);

 private:
  ProcessGroup group_;
};

}  // namespace headrace::bench
