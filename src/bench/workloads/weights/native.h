#pragma once

#include <memory>

#include "bench/running/native_worker.h"

namespace headrace::bench {

/// The `headrace` arm of the weights workload.
std::unique_ptr<NativeWorker> make_weights_worker(const WorkerSetup& setup);

}  // namespace headrace::bench
