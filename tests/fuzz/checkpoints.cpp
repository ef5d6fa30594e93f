#include <algorithm>
#include <filesystem>

#include "base/file.h"
#include "base/text.h"
#include "targets.h"
#include "tensor/formats/dcp_metadata.h"
#include "tensor/formats/plain_values.h"
#include "tensor/formats/safetensors.h"
#include "tensor/formats/torch_save.h"
#include "tensor/formats/torch_save_old.h"
#include "tensor/formats/zip_layout.h"
#include "tensor/open/file_names.h"
#include "tensor/sharding.h"

namespace headrace::fuzz {
namespace {

void require_in_file(DType dtype, const Shape& shape, const Shape& strides, uint64_t offset,
                     uint64_t file_size) {
  if (element_count(shape) == 0) return;
  require(strides.size() == shape.size(), "a tensor has a stride for each dimension");
  __uint128_t elements = 1;
  for (size_t d = 0; d < shape.size(); ++d) {
    require(strides[d] >= 0, "no stride is negative");
    elements += static_cast<__uint128_t>(shape[d] - 1) * strides[d];
  }
  require(offset + (elements * bits_of(dtype) + 7) / 8 <= file_size, "a tensor lies in its file");
}

void require_in_file(const Checkpoint& checkpoint, uint64_t file_size) {
  for (const auto& [name, tensor] : checkpoint.index.tensors) {
    for (const StoredChunk& chunk : tensor.chunks) {
      require_in_file(tensor.dtype, chunk.box.shape, chunk.strides, chunk.offset, file_size);
    }
  }
  paths_of(checkpoint.structure);
}

void require_in_folder(const std::string& name) {
  const auto path = (std::filesystem::path("/folder") / name.c_str()).lexically_normal();
  require(path.native().starts_with("/folder/"), "a file that is named lies in the folder");
}

std::string little_endian_text(uint64_t value, size_t size) {
  return {reinterpret_cast<const char*>(&value), size};
}

/// A zip archive with `pickle` and a few storages, so that no mutation is spent on the framing.
std::string archive_around(std::string_view pickle) {
  std::string records;
  std::string directory;
  const auto add = [&](const std::string& name, std::string_view data) {
    const std::string sizes = little_endian_text(data.size(), 4) +
                              little_endian_text(data.size(), 4) +
                              little_endian_text(name.size(), 4);
    directory.append(zip::kCentralSignature).append(16, '\0').append(sizes).append(10, '\0');
    directory += little_endian_text(records.size(), 4) + name;
    records.append(zip::kLocalSignature).append(14, '\0').append(sizes).append(name).append(data);
  };
  add("archive/data.pkl", pickle);
  for (int i = 0; i < 8; ++i) add(fmt::format("archive/data/{}", i), std::string(128, '\1'));
  return records + directory + std::string(zip::kEndSignature) + std::string(8, '\0') +
         little_endian_text(directory.size(), 4) + little_endian_text(records.size(), 6);
}

void torch_archive(std::string_view input) {
  const auto check = [&](const ArchivedTensor& tensor) {
    require_in_file(tensor.dtype, tensor.shape, tensor.strides, tensor.offset, input.size());
  };
  SparseObject whole(bytes_of(input));
  try_each([&] { require_in_file(parse_torch_save(whole), input.size()); },
           [&] { check(parse_archived_tensor(whole)); },
           [&] { find_unknown_class(parse_archived_value(input)); },
           [&] {
             const auto tensor = peek_archived_tensor(input, input.size());
             if (!tensor) fail(ErrorKind::kInvalidData, "its first bytes show no tensor");
             check(*tensor);
           });
}

void torch_pickle(std::string_view input) { torch_archive(archive_around(input)); }

void old_torch_file(std::string_view input) {
  SparseObject whole(bytes_of(input));
  try_each([&] { require_in_file(parse_old_torch_save(whole), input.size()); },
           [&] { find_unknown_class(parse_old_torch_value(whole)); });
}

/// A whole file, or a header without its length, a zero byte and the data.
void safetensors_file(std::string_view input) {
  const auto check = [](std::string_view file) {
    require_in_file(parse_safetensors(file, file.size()), file.size());
  };
  try_each([&] { check(input); },
           [&] {
             const size_t end = std::min(input.find('\0'), input.size());
             check(little_endian_text(end, 8).append(input).erase(8 + end, 1));
           });
}

void shard_index(std::string_view input) {
  for (const auto& [tensor, file] : parse_shard_index(input)) {
    check_relative_path(file);
    require_in_folder(file);
  }
}

void dcp_metadata(std::string_view input) {
  const DcpMetadata metadata = parse_dcp_metadata(input);
  std::ranges::for_each(metadata.files, require_in_folder);
  check_tiling(metadata);
  for (const auto& [name, tensor] : metadata.tensors) {
    int64_t elements = 0;
    for (const StoredChunk& chunk : tensor.chunks) {
      require(chunk.object < metadata.files.size(), "a chunk has a file");
      elements += element_count(chunk.box.shape);
    }
    require(elements == element_count(tensor.shape), "chunks add up to their tensor");
  }
  paths_of(structure_of(metadata.paths));
}

/// The metadata, and straight after it the one data file.
void dcp_folder(std::string_view input) {
  const std::string folder = scratch_folder() + "/dcp";
  std::filesystem::create_directories(folder);
  const std::string_view data = input.substr(Pickle(input).byte_size());
  write_file(folder + "/.metadata", input.substr(0, input.size() - data.size()));
  write_file(folder + "/__0_0.distcp", data);
  Checkpoint checkpoint = open_checkpoint(open_location(folder), {});
  paths_of(checkpoint.structure);
  for (auto& [name, tensor] : checkpoint.index.tensors) {
    for (StoredChunk& chunk : tensor.chunks) {
      const std::pair wanted(&chunk, tensor.dtype);
      locate_chunks(checkpoint, {&wanted, 1}, {});
      if (chunk.compressed) continue;
      require_in_file(tensor.dtype, chunk.box.shape, chunk.strides, chunk.offset,
                      checkpoint.index.objects.at(chunk.object).size);
    }
  }
  for (const auto& [name, value] : checkpoint.values) read_values(checkpoint, {&name, 1}, {});
}

void saved_offsets(std::string_view input) {
  for (const auto& [name, origin] : parse_saved_offsets(input)) {
    require(std::ranges::all_of(origin, [](int64_t start) { return start >= 0; }),
            "no piece starts before its tensor");
  }
}

/// A variant, and then the names in a folder, on a line each.
void file_names(std::string_view input) {
  const std::vector<std::string> names = split(input, '\n');
  for (const std::string& name : names) {
    format_of_file_name(name);
    is_index_name(name);
    is_rank_file_name(name);
    unsharded_name(name);
    without_variant(name, names.front());
  }
  size_t grouped = 0;
  for (const std::vector<std::string>& set : numbered_sets(names)) {
    missing_shard(set);
    grouped += set.size();
  }
  require(grouped == names.size(), "each file is in one set");
}

void sharding_spec(std::string_view input) {
  constexpr int kRanks = 4;
  const TensorIndex index{.tensors = {{"w", {DType::kF32, {8, 4}}}, {"b", {DType::kU8, {4}}}}};
  const std::string path = scratch_folder() + "/spec.json";
  write_file(path, input);
  const ShardingSpec spec = resolve_sharding(path, index, kRanks);
  for (const auto& [name, sharding] : spec) {
    for (int rank = 0; rank < kRanks; ++rank) {
      const Box box = sharding.box_of(rank);
      require(intersect(box, Box::whole(sharding.shape)) == box, "a shard lies in its tensor");
    }
  }
  format_sharding(spec);
}

}  // namespace

Targets checkpoint_targets() {
  return {{"safetensors", safetensors_file}, {"shard-index", shard_index},
          {"pickle", torch_pickle},          {"zip", torch_archive},
          {"dcp-metadata", dcp_metadata},    {"sharding-spec", sharding_spec},
          {"old-torch", old_torch_file},     {"dcp-folder", dcp_folder},
          {"saved-offsets", saved_offsets},  {"file-names", file_names}};
}

}  // namespace headrace::fuzz
