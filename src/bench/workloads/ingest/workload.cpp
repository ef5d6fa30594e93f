#include "bench/workloads/workload.h"

#include "bench/workloads/ingest/evidence.h"
#include "bench/workloads/ingest/job.h"
#include "bench/workloads/ingest/loaders.h"
#include "bench/workloads/ingest/settings.h"

namespace headrace::bench {

Workload ingest_workload() {
  return {
      .name = "ingest",
      .summary = "Feed batches of images to training",
      .example =
          "headrace bench ingest s3://datasets/imagenet/train/ --limit 20000 --loaders "
          "headrace,ceiling,torch",
      .keys = keys_in<IngestSettings>(),
      .loaders = ingest_loaders(),
      .metrics = {{"images_per_cpu_second", "images/CPU s", Unit::kNumber},
                  {"listing_seconds", "listing"},
                  {"first_batch_seconds", "first batch"},
                  {"batch_wait_p50", "wait p50"},
                  {"batch_wait_p99", "wait p99"},
                  {"utilisation", "accelerator busy", Unit::kPercent},
                  {"validation_seconds", "validation"},
                  {"recovery_seconds", "recovery"},
                  {"cpu_nodes", "CPU nodes", Unit::kNumber}},
      .plan = make_ingest_job,
      .diagnose = diagnose_ingest,
      .limit = limit_of_ingest,
      .recognise = recognise_image_format,
  };
}

}  // namespace headrace::bench
