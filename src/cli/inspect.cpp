#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "tensor/checkpoint.h"
#include "tensor/formats/json_scan.h"
#include "tensor/formats/structure.h"

namespace headrace::cli {
namespace {

struct Totals {
  uint64_t elements = 0;
  uint64_t bytes = 0;
  uint64_t stored_bytes = 0;
};

Totals totals_of(const Checkpoint& checkpoint) {
  Totals totals;
  for (const auto& [name, tensor] : checkpoint.index.tensors) {
    totals.elements += element_count(tensor.shape);
    totals.bytes += byte_count(tensor.dtype, tensor.shape);
  }
  for (const ObjectInfo& file : checkpoint.files) totals.stored_bytes += file.size;
  return totals;
}

void print_text(const Checkpoint& checkpoint) {
  constexpr size_t kWidestName = 80;
  const NamedPaths entries = paths_of(checkpoint.structure);
  size_t width = 0;
  for (const auto& [name, path] : entries) width = std::clamp(name.size(), width, kWidestName);
  for (const auto& [name, path] : entries) {
    fmt::print("{:{}}  ", printable(name), std::max<size_t>(width, 1));
    const auto found = checkpoint.index.tensors.find(name);
    if (found == checkpoint.index.tensors.end()) {
      fmt::print("plain value\n");
      continue;
    }
    const TensorInfo& tensor = found->second;
    fmt::print("{:13}  {:20}  {:>8}{}\n", name_of(tensor.dtype), format_shape(tensor.shape),
               format_bytes(byte_count(tensor.dtype, tensor.shape)),
               tensor.chunks.size() > 1 ? "  in " + counted(tensor.chunks.size(), "chunk") : "");
  }
  const Totals totals = totals_of(checkpoint);
  fmt::print("\n{}: {}, {} in {}\n{} with {}, {}\n", printable(checkpoint.location.url()),
             name_of(checkpoint.format), format_bytes(totals.stored_bytes),
             counted(checkpoint.files.size(), "file"),
             counted(checkpoint.index.tensors.size(), "tensor"),
             counted(totals.elements, "element"), counted(checkpoint.values.size(), "plain value"));
}

/// Each of `range` as `show` gives it, one to a line.
template <typename Range, typename Show>
std::string json_lines(const Range& range, Show show) {
  std::vector<std::string> lines;
  lines.reserve(range.size());
  for (const auto& item : range) lines.push_back("\n    " + show(item));
  return lines.empty() ? "" : join(lines, ",") + "\n  ";
}

void print_json(const Checkpoint& checkpoint) {
  const auto file = [&](const ObjectInfo& object) {
    return fmt::format(R"({{"url": {}, "bytes": {}}})",
                       quote_json(checkpoint.location.store->url(object.key)), object.size);
  };
  const auto tensor = [](const auto& entry) {
    const TensorInfo& info = entry.second;
    return fmt::format(R"({}: {{"dtype": "{}", "shape": {}, "bytes": {}, "chunks": {}}})",
                       quote_json(entry.first), name_of(info.dtype), format_shape(info.shape),
                       byte_count(info.dtype, info.shape), info.chunks.size());
  };
  const auto name = [](const auto& entry) { return quote_json(entry.first); };
  const auto pair = [](const auto& entry) {
    return quote_json(entry.first) + ": " + quote_json(entry.second);
  };
  fmt::print(R"({{
  "url": {},
  "format": "{}",
  "logical_bytes": {},
  "files": [{}],
  "metadata": {{{}}},
  "tensors": {{{}}},
  "values": [{}]
}}
)",
             quote_json(checkpoint.location.url()), name_of(checkpoint.format),
             totals_of(checkpoint).bytes, json_lines(checkpoint.files, file),
             json_lines(checkpoint.metadata, pair), json_lines(checkpoint.index.tensors, tensor),
             json_lines(checkpoint.values, name));
}

}  // namespace

void add_inspect(Command& program) {
  struct Arguments {
    std::string url;
    std::string variant;
    bool json = false;
    StorageOptions storage;
  };
  const auto arguments = std::make_shared<Arguments>();
  Command command = program.subcommand("inspect", "List what a checkpoint holds, from its metadata",
                                       "headrace inspect hf://openai-community/gpt2");
  command.required("URL", "A safetensors, DCP or torch.save file or folder", arguments->url);
  add_variant(command, arguments->variant);
  command.flag("--json", "Print JSON", arguments->json);
  command.pairs("--storage-option", "A setting of the store, such as endpoint_url=URL",
                arguments->storage);
  command.action([arguments](std::stop_token stop) {
    const Checkpoint checkpoint = open_checkpoint(open_location(arguments->url, arguments->storage),
                                                  {std::move(stop)}, arguments->variant);
    (arguments->json ? print_json : print_text)(checkpoint);
    return kSuccess;
  });
}

}  // namespace headrace::cli
