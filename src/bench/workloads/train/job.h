#pragma once

#include <memory>
#include <stop_token>

#include "bench/running/job.h"

namespace headrace::bench {

std::unique_ptr<Job> make_train_job(const Case& point, const std::stop_token& stop);

}  // namespace headrace::bench
