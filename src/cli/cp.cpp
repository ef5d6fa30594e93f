#include <fmt/format.h>

#include "base/parallel.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/file_flags.h"
#include "store/files/copy.h"

namespace headrace::cli {

void add_cp(Command& program) {
  struct Arguments {
    std::string source;
    std::string destination;
    CopyOptions options;
    StorageOptions source_storage;
    StorageOptions destination_storage;
  };
  const auto arguments = std::make_shared<Arguments>();
  Command command =
      program.subcommand("cp", "Copy a file or a folder between stores; run it again to resume",
                         "headrace cp hf://openai-community/gpt2 s3://models/gpt2 --exclude onnx/");
  command.required("SOURCE", "A file, or a folder whose contents are copied", arguments->source);
  command.required("DEST", "A folder or, for one file, its new name", arguments->destination);
  add_filter(command, arguments->options.filter);
  add_progress(command, arguments->options.progress);
  command.pairs("--source-option", "A setting of the source's store, such as endpoint_url=URL",
                arguments->source_storage);
  command.pairs("--dest-option", "A setting of the destination's store",
                arguments->destination_storage);
  command.action([arguments](std::stop_token stop) {
    const double start = monotonic_seconds();
    const Location target = open_location(arguments->destination, arguments->destination_storage);
    const CopySummary done = copy_files(open_location(arguments->source, arguments->source_storage),
                                        target, arguments->options, {std::move(stop)});
    fmt::print(
        stderr, "{}: copied {} ({}) in {}{}\n", printable(target.url()),
        counted(done.files, "file"), format_bytes(done.bytes),
        format_seconds(monotonic_seconds() - start),
        done.current_files > 0 ? "; " + format_count(done.current_files) + " up to date" : "");
    return kSuccess;
  });
}

}  // namespace headrace::cli
