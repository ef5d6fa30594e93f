#pragma once

#include <memory>
#include <stop_token>

#include "bench/running/job.h"

namespace headrace::bench {

std::unique_ptr<Job> make_ingest_job(const Case& point, const std::stop_token& stop);

/// Turns `format: auto` into the format that the source has.
void recognise_image_format(Case& point, const std::stop_token& stop);

}  // namespace headrace::bench
