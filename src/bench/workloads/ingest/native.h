#pragma once

#include <memory>

#include "bench/running/native_worker.h"

namespace headrace::bench {

/// The `headrace` arm, for the formats and consumers that need no Python.
std::unique_ptr<NativeWorker> make_ingest_worker(const WorkerSetup& setup);

}  // namespace headrace::bench
