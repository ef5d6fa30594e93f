#include <fmt/format.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/file_flags.h"

namespace headrace::cli {

void add_ls(Command& program) {
  struct Arguments {
    std::string url;
    FileFilter filter;
    bool bytes = false;
    StorageOptions storage;
  };
  const auto arguments = std::make_shared<Arguments>();
  Command command = program.subcommand("ls", "List the files below a folder, in any store",
                                       "headrace ls s3://models/llama3-8b --include '*.json'");
  command.required("URL", "A folder or a file", arguments->url);
  add_filter(command, arguments->filter);
  command.flag("--bytes", "Give sizes as exact numbers", arguments->bytes);
  command.pairs("--storage-option", "A setting of the store, such as endpoint_url=URL",
                arguments->storage);
  command.action([arguments](std::stop_token stop) {
    const FileList list = find_files(open_location(arguments->url, arguments->storage),
                                     arguments->filter, {std::move(stop)});
    uint64_t total = 0;
    for (const ObjectInfo& file : list.files) {
      const std::string size = arguments->bytes ? fmt::format("{:12}", file.size)
                                                : fmt::format("{:>8}", format_bytes(file.size));
      fmt::print("{}  {}\n", size, printable(list.name_of(file)));
      total += file.size;
    }
    finish_output();
    fmt::print(stderr, "{} in {}\n", format_bytes(total), counted(list.files.size(), "file"));
    return kSuccess;
  });
}

}  // namespace headrace::cli
