// Each chunk and plain value of a DCP checkpoint is a torch.save archive of its own.
#include "tensor/formats/dcp_items.h"

#include <zstd.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/parallel.h"
#include "base/units.h"
#include "tensor/formats/limits.h"
#include "tensor/formats/torch_save.h"
#include "tensor/formats/zip.h"
#include "tensor/strided_copy.h"

namespace headrace {
namespace {

/// Holds the headers of a tensor of up to about 20 dimensions; more takes another round trip.
constexpr uint64_t kProbeBytes = kKiB;
/// What a compressed chunk's archive may hold beside its elements.
constexpr uint64_t kArchiveOverhead = kMiB;

/// `Item` is a StoredChunk or a StoredValue.
template <typename Item>
ObjectExtent extent_of(const Checkpoint& checkpoint, const Item& item) {
  return {&checkpoint.index.objects.at(item.object), {item.offset, item.archive_size}};
}

std::string describe(const Checkpoint& checkpoint, const ObjectExtent& item) {
  return fmt::format("{}: the item at byte {}", checkpoint.location.store->url(item.object->key),
                     item.extent.offset);
}

std::string decompress(std::string_view compressed, uint64_t limit) {
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(),
                                                                     ZSTD_freeDCtx);
  std::string bytes;
  std::string block(ZSTD_DStreamOutSize(), '\0');
  ZSTD_inBuffer input{compressed.data(), compressed.size(), 0};
  for (size_t expected = 1; expected != 0 || input.pos < input.size;) {
    ZSTD_outBuffer output{block.data(), block.size(), 0};
    const size_t before = input.pos;
    expected = ZSTD_decompressStream(context.get(), &output, &input);
    if (ZSTD_isError(expected) != 0 || (output.pos == 0 && input.pos == before)) {
      fail(ErrorKind::kInvalidData, "its zstd stream is damaged or cut off");
    }
    if (output.pos > limit - bytes.size()) {
      fail(ErrorKind::kInvalidData, "it expands past the limit of {}", format_bytes(limit));
    }
    bytes.append(block, 0, output.pos);
  }
  return bytes;
}

void check_agreement(const ArchivedTensor& stored, DType dtype, const Box& box) {
  if (stored.dtype != dtype || stored.shape != box.shape) {
    fail(ErrorKind::kInvalidData,
         "it is {} {} but the metadata says {} {}; are the files from different saves?",
         name_of(stored.dtype), format_shape(stored.shape), name_of(dtype),
         format_shape(box.shape));
  }
}

const StoredValue& find_value(const Checkpoint& checkpoint, const std::string& name) {
  const auto found = checkpoint.values.find(name);
  if (found == checkpoint.values.end()) {
    fail(ErrorKind::kNotFound, "{}: has no plain value '{}'", checkpoint.location.url(), name);
  }
  return found->second;
}

/// A compressed chunk, and the targets that need some of it.
struct WantedChunk {
  const StoredChunk* chunk = nullptr;
  DType dtype = DType::kU8;
  std::vector<const TensorTarget*> targets;

  uint64_t size() const { return byte_count(dtype, chunk->box.shape); }
};

void unpack(const WantedChunk& wanted, std::string_view compressed) {
  const Box& box = wanted.chunk->box;
  const std::string bytes = decompress(compressed, wanted.size() + kArchiveOverhead);
  SparseObject archive(bytes_of(bytes));
  ZipArchive(archive).check_records();
  const ArchivedTensor stored = parse_archived_tensor(archive);
  check_agreement(stored, wanted.dtype, box);
  const std::byte* elements = bytes_of(archive.at({stored.offset, 1})).data();
  for (const TensorTarget* target : wanted.targets) {
    const std::optional<Box> common = intersect(box, target->box);
    if (!common) continue;
    const Shape strides =
        target->strides.empty() ? row_major_strides(target->box.shape) : target->strides;
    copy_elements(
        wanted.dtype, common->shape,
        elements + byte_distance(wanted.dtype, box.origin, common->origin, stored.strides),
        stored.strides,
        target->data + byte_distance(wanted.dtype, target->box.origin, common->origin, strides),
        strides);
  }
}

}  // namespace

void locate_chunks(const Checkpoint& checkpoint,
                   std::span<const std::pair<StoredChunk*, DType>> chunks, const IoContext& io) {
  Store& store = *checkpoint.location.store;
  std::vector<std::pair<StoredChunk*, DType>> pending;
  std::vector<ObjectExtent> probes;
  for (const auto& [chunk, dtype] : chunks) {
    if (chunk->archive_size == 0 || chunk->compressed) continue;
    pending.emplace_back(chunk, dtype);
    probes.push_back(extent_of(checkpoint, *chunk));
    probes.back().extent.length = std::min(chunk->archive_size, kProbeBytes);
  }
  std::vector<std::string> heads = read_extents(store, probes, io);
  for (size_t i = 0; i < pending.size(); ++i) {
    StoredChunk& chunk = *pending[i].first;
    if (chunk.archive_size == 0) continue;  // It was listed twice.
    with_context(describe(checkpoint, probes[i]), [&] {
      std::optional<ArchivedTensor> stored = peek_archived_tensor(heads[i], chunk.archive_size);
      if (!stored) {
        SparseObject archive(store, extent_of(checkpoint, chunk), std::move(heads[i]), io);
        stored = parse_archived_tensor(archive);
      }
      check_agreement(*stored, pending[i].second, chunk.box);
      chunk.record = stored->record;
      chunk.record.offset += chunk.offset;
      chunk.offset += stored->offset;
      chunk.strides = std::move(stored->strides);
      chunk.archive_size = 0;
    });
  }
}

std::vector<std::string> read_value_archives(const Checkpoint& checkpoint,
                                             std::span<const std::string> names,
                                             const IoContext& io) {
  std::vector<size_t> archived;
  std::vector<ObjectExtent> extents;
  for (size_t i = 0; i < names.size(); ++i) {
    const StoredValue& value = find_value(checkpoint, names[i]);
    if (value.archive_size == 0) continue;
    if (value.archive_size > limits::kPickleBytes) {
      fail(ErrorKind::kInvalidData, "{}: plain value '{}' is past the limit of {} MiB",
           checkpoint.location.url(), names[i], limits::kPickleBytes / kMiB);
    }
    archived.push_back(i);
    extents.push_back(extent_of(checkpoint, value));
  }
  std::vector<std::string> stored = read_extents(*checkpoint.location.store, extents, io);
  std::vector<std::string> archives(names.size());
  for (size_t i = 0; i < archived.size(); ++i) {
    std::string& archive = archives[archived[i]] = std::move(stored[i]);
    with_context(describe(checkpoint, extents[i]), [&] {
      if (find_value(checkpoint, names[archived[i]]).compressed) {
        archive = decompress(archive, limits::kPickleBytes);
      }
      if (!looks_like_zip(archive)) return;  // A custom planner stores what bytes it likes.
      SparseObject whole(bytes_of(archive));
      ZipArchive(whole).check_records();
    });
  }
  return archives;
}

std::vector<Value> read_values(const Checkpoint& checkpoint, std::span<const std::string> names,
                               const IoContext& io) {
  std::vector<std::string> archives = read_value_archives(checkpoint, names, io);
  std::vector<Value> values(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    throw_if_stopped(io.stop);
    const StoredValue& stored = find_value(checkpoint, names[i]);
    with_context(fmt::format("{}: plain value '{}'", checkpoint.location.url(), names[i]), [&] {
      if (stored.archive_size == 0) {
        values[i] = stored.value;
      } else {
        values[i] = parse_archived_value(std::exchange(archives[i], {}));
      }
    });
  }
  return values;
}

void load_compressed_chunks(const Checkpoint& checkpoint, std::span<const TensorTarget> targets,
                            uint64_t memory_budget, const IoContext& io) {
  std::vector<WantedChunk> wanted;
  std::map<const StoredChunk*, size_t> positions;
  for (const TensorTarget& target : targets) {
    const TensorInfo& tensor = checkpoint.index.tensors.at(target.name);
    for (const StoredChunk& chunk : tensor.chunks) {
      if (!chunk.compressed || !intersect(chunk.box, target.box)) continue;
      const auto [position, added] = positions.emplace(&chunk, wanted.size());
      if (added) wanted.push_back({&chunk, tensor.dtype});
      wanted[position->second].targets.push_back(&target);
    }
  }
  for (std::span rest(wanted); !rest.empty();) {
    std::vector<ObjectExtent> batch;
    for (uint64_t bytes = 0; batch.size() < rest.size() && bytes <= memory_budget / 4;) {
      bytes += rest[batch.size()].size();
      batch.push_back(extent_of(checkpoint, *rest[batch.size()].chunk));
    }
    const std::vector<std::string> compressed = read_extents(*checkpoint.location.store, batch, io);
    parallel_for(batch.size(), available_cores(), [&](size_t i) {
      with_context(describe(checkpoint, batch[i]), [&] { unpack(rest[i], compressed[i]); });
    });
    rest = rest.subspan(batch.size());
  }
}

}  // namespace headrace
