#include "tensor/convert.h"

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/file_flags.h"
#include "tensor/cast.h"
#include "tensor/open/file_names.h"

namespace headrace::cli {
namespace {

struct ConvertArguments {
  std::string source;
  std::string destination;
  std::string variant;
  std::optional<Format> format;
  ConvertOptions options{.progress = std::nullopt};
  bool no_verify = false;
  StorageOptions source_storage;
  StorageOptions destination_storage;
};

void report_dropped(std::string_view what, const std::vector<std::string>& names) {
  if (names.empty()) return;
  fmt::print(stderr, "Left out {} ({}): {}\n", what, format_count(names.size()),
             printable(some_of(names)));
}

void run_convert(const ConvertArguments& arguments, const IoContext& io) {
  const double start = monotonic_seconds();
  const Location destination = open_location(arguments.destination, arguments.destination_storage);
  std::optional<Format> format =
      arguments.format ? arguments.format : format_of_file_name(destination.key);
  if (!format && arguments.options.max_shard_bytes) format = Format::kSafetensors;
  if (!format) {
    fail(ErrorKind::kUsage,
         "{}: the name does not tell the format; pass --format safetensors, dcp or pt",
         destination.url());
  }
  Checkpoint source = open_checkpoint(open_location(arguments.source, arguments.source_storage), io,
                                      arguments.variant);
  fmt::print(stderr, "Converting {} from {} to {}\n", printable(source.location.url()),
             name_of(source.format), name_of(*format));
  const Conversion done =
      convert_checkpoint(std::move(source), destination, *format, arguments.options, io);
  report_dropped("plain values", done.dropped_values);
  report_dropped("safetensors metadata", done.dropped_metadata);
  fmt::print("{}: wrote {} of tensors in {}\n", printable(destination.url()),
             format_bytes(done.tensor_bytes), format_seconds(monotonic_seconds() - start));
}

}  // namespace

void add_convert(Command& program) {
  const auto arguments = std::make_shared<ConvertArguments>();
  Command command =
      program.subcommand("convert", "Copy a checkpoint into another format or store",
                         "headrace convert s3://runs/step-900 step-900.pt --format pt");
  command.required("SOURCE", "A safetensors, DCP or torch.save file or folder", arguments->source);
  command.required("DEST",
                   "A folder, or a file that ends in .safetensors, .pt, .pth, .ckpt or .bin",
                   arguments->destination);
  command.option("--format", "FORMAT", "safetensors, dcp or pt; by default the end of DEST decides",
                 [arguments](const std::string& name) { arguments->format = parse_format(name); });
  add_variant(command, arguments->variant);
  command.option("--keys", "KEY",
                 "Keep only this name, branch or pattern, such as model; may be repeated",
                 [arguments](const std::string& key) { arguments->options.keys.push_back(key); });
  command.option("--strip-prefix", "BRANCH", "Take this off the start of names; may be repeated",
                 [arguments](const std::string& prefix) {
                   arguments->options.strip_prefixes.push_back(prefix);
                 });
  command.option(
      "--dtype", "DTYPE", "Convert floats of 16 bits or more, as to bfloat16",
      [arguments](const std::string& name) { arguments->options.dtype = parse_cast_dtype(name); });
  command.option("--max-shard-size", "SIZE",
                 "Write safetensors in shards with an index, as transformers does",
                 [arguments](const std::string& size) {
                   arguments->options.max_shard_bytes = parse_bytes(size);
                 });
  add_progress(command, arguments->options.progress);
  command.flag("--no-verify", "Neither check checksums nor send them", arguments->no_verify);
  command.flag("--overwrite", "Replace a checkpoint at DEST once the new one is whole",
               arguments->options.overwrite);
  command.flag("--drop-values", "Leave out the plain values that the format cannot hold",
               arguments->options.drop_values);
  command.option("--memory-budget", "SIZE",
                 "The most memory for tensors on their way (default 512MiB)",
                 [arguments](const std::string& size) {
                   arguments->options.memory_budget = parse_bytes(size);
                 });
  command.pairs("--source-option", "A setting of the source's store, such as endpoint_url=URL",
                arguments->source_storage);
  command.pairs("--dest-option", "A setting of the destination's store",
                arguments->destination_storage);
  command.action([arguments](std::stop_token stop) {
    arguments->options.verify = !arguments->no_verify;
    run_convert(*arguments, {std::move(stop)});
    return kSuccess;
  });
}

}  // namespace headrace::cli
