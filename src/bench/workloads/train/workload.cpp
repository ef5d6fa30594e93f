#include "bench/workloads/workload.h"

#include "bench/workloads/ingest/job.h"
#include "bench/workloads/train/job.h"
#include "bench/workloads/train/lost_time.h"
#include "bench/workloads/train/settings.h"

namespace headrace::bench {

Workload train_workload() {
  return {
      .name = "train",
      .summary = "The whole loop: restore, read images, and save and prune checkpoints",
      .example = "headrace bench train images:20000 --model small --ranks 4 --store s3://scratch/",
      .keys = train_keys(),
      .loaders = {{.name = "headrace",
                   .role = Role::kOurs,
                   .driver = "headrace.bench.train.ours:Headrace",
                   .packages = "torch"},
                  {.name = "torch",
                   .driver = "headrace.bench.train.stock:Torch",
                   .packages = "torch torchvision boto3 s3fs gcsfs pyarrow"},
                  {.name = "s3connector",
                   .driver = "headrace.bench.train.s3connector:S3Connector",
                   .packages = "torch torchvision boto3 s3fs pyarrow 's3torchconnector[dcp]'"}},
      .default_loaders = "headrace,torch",
      .metrics = train_columns(),
      .plan = make_train_job,
      .complete = complete_train_case,
      .diagnose = diagnose_train,
      .limit = limit_of_train,
      .recognise = recognise_image_format,
  };
}

}  // namespace headrace::bench
