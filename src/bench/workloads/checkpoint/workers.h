#pragma once

#include <memory>

#include "bench/running/native_worker.h"

// The native arms of the checkpoint workload.
namespace headrace::bench {

std::unique_ptr<NativeWorker> make_load_worker(const WorkerSetup& setup);
std::unique_ptr<NativeWorker> make_save_worker(const WorkerSetup& setup);
/// The ceiling of a save: each rank uploads its share of the bytes as one object.
std::unique_ptr<NativeWorker> make_upload_worker(const WorkerSetup& setup);

}  // namespace headrace::bench
