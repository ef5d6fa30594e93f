#include "bench/workloads/weights/prepare.h"

#include "base/error.h"
#include "bench/workloads/ingest/prepare.h"
#include "cli/bench_flags.h"
#include "cli/commands.h"

namespace headrace::cli {

void add_prepare(Command& program) {
  struct Arguments {
    std::string source;
    std::string destination;
    StorageOptions source_options;
    StorageOptions destination_options;
    bench::WeightsPreparation weights;
    bench::ImagePreparation images;
    bool overwrite = false;
  };
  const auto arguments = std::make_shared<Arguments>();
  Command command = program.subcommand("prepare", "Generate or copy benchmark data into a store",
                                       "headrace prepare model:llama3-8b s3://bench/llama3-8b/");
  command.required("SOURCE", "A URL, a path or a generated fixture", arguments->source);
  command.required("DEST", "The folder or prefix to fill", arguments->destination);
  command.option("--layers", "Shrink a generated model to this many layers",
                 arguments->weights.layers, 1, 10'000);
  add_variant(command, arguments->weights.variant);
  command.option("--sharding-out", "FILE", "Write a sharding spec here",
                 arguments->weights.sharding_out);
  command.option("--sharding", "NAME", "For the spec: replicated, fsdp, tp-inner or tp",
                 arguments->weights.sharding);
  command.option("--ranks", "For the spec", arguments->weights.ranks, 1, bench::kMaxRanks);
  command.option("--count", "Repeat or thin real images to this many", arguments->images.count, 1,
                 bench::kMaxImages);
  command.option("--format", "NAME", "Write images as jpeg (class folders), parquet or tar",
                 arguments->images.format);
  command.flag("--overwrite", "Replace files that exist", arguments->overwrite);
  add_source_options(command, arguments->source_options);
  command.pairs("--dest-option", "A setting of the destination's store",
                arguments->destination_options);

  command.action([arguments](const std::stop_token& stop) {
    const auto& [source, url, source_options, destination_options, weights, images, overwrite] =
        *arguments;
    const Location destination = open_location(url, destination_options);
    if (images.count == 0 && images.format.empty() && !bench::generated_image_count(source)) {
      bench::prepare_weights(source, source_options, destination, overwrite, weights, stop);
      return kSuccess;
    }
    if (weights.layers != 0 || weights.ranks != 0 || !weights.sharding.empty() ||
        !weights.sharding_out.empty() || !weights.variant.empty()) {
      fail(
          ErrorKind::kUsage,
          "--layers, --variant, --sharding, --sharding-out and --ranks are for models, not images");
    }
    bench::prepare_images(source, source_options, destination, overwrite, images, stop);
    return kSuccess;
  });
}

}  // namespace headrace::cli
