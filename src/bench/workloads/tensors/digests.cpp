#include "bench/workloads/tensors/digests.h"

#include <unistd.h>

#include <algorithm>

#include "base/buffer.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/file.h"
#include "base/parallel.h"
#include "base/text.h"
#include "bench/support/json.h"
#include "tensor/cast.h"

namespace headrace::bench {
namespace {

constexpr int kDigestsVersion = 1;
/// Each holds one whole tensor.
constexpr int kMaxThreads = 8;
constexpr size_t kMaxTensorsNamed = 20;

/// Hashes the rows of `box` from dimension `d` inwards. `first` is the element where they start.
void hash_box(Bytes tensor, const TensorShards& layout, const Shape& strides, const Box& box,
              size_t d, int64_t first, Sha256& hash) {
  first += box.origin[d] * strides[d];
  if (std::equal(box.shape.begin() + d + 1, box.shape.end(), layout.shape.begin() + d + 1)) {
    hash.update(tensor.subspan(byte_count(layout.dtype, {first}),
                               byte_count(layout.dtype, {box.shape[d] * strides[d]})));
    return;
  }
  for (int64_t i = 0; i < box.shape[d]; ++i) {
    hash_box(tensor, layout, strides, box, d + 1, first + i * strides[d], hash);
  }
}

std::string digest_of(Bytes tensor, const TensorShards& layout, const Box& box) {
  if (box.shape == layout.shape || tensor.empty()) return sha256_hex(tensor);
  Sha256 hash;
  hash_box(tensor, layout, row_major_strides(layout.shape), box, 0, 0, hash);
  return hash.hex();
}

std::string host_file(const std::string& folder, int host) {
  return fmt::format("{}/host-{}.json", folder, host);
}

}  // namespace

ShardDigests take_digests(const std::map<std::string, TensorShards>& tensors,
                          const std::function<void(const std::string&, MutableBytes)>& read_tensor,
                          Progress& progress, const std::stop_token& stop) {
  ShardDigests digests;
  std::vector<ShardDigests::value_type*> entries;
  entries.reserve(tensors.size());
  for (const auto& tensor : tensors) entries.push_back(&*digests.try_emplace(tensor.first).first);
  progress.begin("Taking reference digests", entries.size());
  parallel_for(entries.size(), std::min(available_cores(), kMaxThreads), [&](size_t i) {
    throw_if_stopped(stop);
    auto& [name, by_box] = *entries[i];
    TensorShards layout = tensors.at(name);
    Buffer tensor(byte_count(layout.dtype, layout.shape));
    read_tensor(name, tensor.bytes());
    if (const DType held = layout.converted_to.value_or(layout.dtype); held != layout.dtype) {
      Buffer converted(byte_count(held, layout.shape));
      cast_elements(layout.dtype, tensor.data(), held, converted.data(),
                    element_count(layout.shape));
      tensor = std::move(converted);
      layout.dtype = held;
    }
    for (const Box& box : layout.boxes)
      by_box[format_box(box)] = digest_of(tensor.bytes(), layout, box);
    progress.advance(1);
  });
  return digests;
}

ShardDigests reference_digests(const WeightsSource& source, const ShardingSpec& spec, int ranks,
                               const LoadSettings& settings, Progress& progress,
                               const std::stop_token& stop) {
  std::map<std::string, TensorShards> tensors;
  for (const auto& [name, layout] : spec) {
    TensorShards& shards =
        tensors[name] = {layout.dtype, layout.shape, {}, settings.held_as(layout.dtype)};
    for (int rank = 0; rank < ranks; ++rank) shards.boxes.insert(layout.box_of(rank));
  }
  return take_digests(tensors, std::bind_front(&WeightsSource::read_tensor, &source), progress,
                      stop);
}

void capture_digests(const std::string& folder, int host, ShardDigests digests) {
  const std::string path = host_file(folder, host);
  if (access(path.c_str(), F_OK) == 0) {
    for (auto& [name, by_box] : read_digests(folder, host)) {
      if (digests.contains(name)) digests[name].merge(by_box);
    }
  }
  write_file(path, dump({{"version", kDigestsVersion}, {"sha256", digests}}, 1) + '\n');
}

ShardDigests read_digests(const std::string& folder, int host) {
  const std::string path = host_file(folder, host);
  if (access(path.c_str(), F_OK) != 0) {
    fail(ErrorKind::kNotFound,
         "{}: the reference digests of host {} are missing; write them with `capture_digests`",
         path, host);
  }
  try {
    const Json json = Json::parse(read_file(path, kGiB));
    if (json.at("version") != kDigestsVersion) {
      fail(ErrorKind::kInvalidData, "{}: written by a newer Headrace; upgrade", path);
    }
    return json.at("sha256");
  } catch (const Json::exception& error) {
    fail(ErrorKind::kInvalidData, "{}: not a file of digests: {}", path, error.what());
  }
}

std::string name_tensors(std::vector<std::string> names) {
  const size_t count = names.size();
  names.resize(std::min(count, kMaxTensorsNamed));
  return join(names, ", ") +
         (count > names.size() ? fmt::format(" and {} more", count - names.size()) : "");
}

}  // namespace headrace::bench
