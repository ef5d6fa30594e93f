#include "tensor/convert.h"

#include <algorithm>
#include <set>

#include "base/buffer.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/progress_bar.h"
#include "base/units.h"
#include "tensor/cast.h"
#include "tensor/formats/plain_values.h"
#include "tensor/formats/structure.h"
#include "tensor/model_folder.h"
#include "tensor/open/file_names.h"
#include "tensor/save.h"
#include "tensor/select.h"
#include "tensor/strided_copy.h"
#include "tensor/verifier.h"

namespace headrace {
namespace {

/// An upload holds up to two parts of 8 MiB, however little else is in flight.
constexpr uint64_t kMinConvertBudget = 32 * kMiB;

/// Gives the writer each piece of a tensor as it asks for it.
class PieceLoader {
 public:
  /// The pieces add up to `total_bytes`.
  PieceLoader(const Checkpoint& source, uint64_t total_bytes, const LoadOptions& options,
              const IoContext& io)
      : source_(source), total_bytes_(total_bytes), options_(options), io_(io), verifier_(source) {
    std::set<std::string> names;
    for (const auto& [name, tensor] : source.index.tensors) names.insert(name);
    if (options.verify) verifier_.ask_store_about(names, io);
  }

  void fill(std::span<const TensorTarget> pieces) {
    std::vector<TensorTarget> direct;
    for (const TensorTarget& piece : pieces) {
      const TensorInfo& tensor = source_.index.tensors.at(piece.name);
      const auto is_cut = [&](const StoredChunk& chunk) {
        if (!chunk.compressed) return false;
        const std::optional<Box> common = intersect(chunk.box, piece.box);
        return common && common != chunk.box;
      };
      if (std::ranges::any_of(tensor.chunks, is_cut)) {
        fill_from_whole(tensor, piece);
      } else {
        direct.push_back(piece);
      }
    }
    if (!direct.empty()) load(direct);
    for (const TensorTarget& piece : pieces) {
      filled_bytes_ += byte_count(source_.index.tensors.at(piece.name).dtype, piece.box.shape);
    }
    if (filled_bytes_ < total_bytes_) return;
    // Before the last piece is written, so that damaged bytes never get a new checksum.
    verifier_.check_all(io_);
    filled_bytes_ = 0;
  }

 private:
  void load(std::span<const TensorTarget> targets) {
    load_tensors(source_, targets, options_, std::nullopt, io_, {.verifier = &verifier_});
  }

  /// A compressed chunk can only be read whole, so its tensor is kept for the pieces that follow.
  void fill_from_whole(const TensorInfo& tensor, const TensorTarget& piece) {
    const Box whole = Box::whole(tensor.shape);
    if (kept_tensor_ != &tensor) {
      kept_ = {};
      kept_ = Buffer(byte_count(tensor.dtype, tensor.shape));
      const TensorTarget target{piece.name, whole, kept_.data()};
      load({&target, 1});
      kept_tensor_ = &tensor;
    }
    const Shape strides = row_major_strides(tensor.shape);
    copy_elements(
        tensor.dtype, piece.box.shape,
        kept_.data() + byte_distance(tensor.dtype, whole.origin, piece.box.origin, strides),
        strides, piece.data, row_major_strides(piece.box.shape));
  }

  const Checkpoint& source_;
  const uint64_t total_bytes_;
  const LoadOptions options_;
  const IoContext& io_;
  Verifier verifier_;
  uint64_t filled_bytes_ = 0;
  const TensorInfo* kept_tensor_ = nullptr;
  Buffer kept_;
};

/// Dropping is no remedy for weights that cannot be rebuilt, nor possible for all that there is.
void check_weights_are_known(const Checkpoint& source, bool may_drop) {
  const bool is_one_object = source.structure.kind == Value::Kind::kLeaf;
  for (const auto& [name, stored] : source.values) {
    const std::optional<std::string> unknown = find_unknown_class(stored.value);
    if (!unknown || !(is_one_object || (!may_drop && names_weights(*unknown)))) continue;
    fail(ErrorKind::kInvalidData,
         "{}: '{}' holds a {}, which only running its code could rebuild; if you trust the "
         "checkpoint, load it with torch and save a state_dict() of dense tensors",
         source.location.url(), name, *unknown);
  }
}

/// Puts the plain values into `state`, and returns the sorted names of those left out.
std::vector<std::string> take_values(const Checkpoint& source, Format format, bool may_drop,
                                     State& state, const IoContext& io) {
  check_weights_are_known(source, may_drop);
  std::vector<std::string> names;
  names.reserve(source.values.size());
  for (const auto& [name, stored] : source.values) names.push_back(name);
  if (format == Format::kSafetensors) {
    if (names.empty() || may_drop) return names;
    fail(ErrorKind::kUsage,
         "{}: safetensors holds only tensors, and '{}' is a plain value (of {} in all); convert to "
         "pt or dcp, or pass --drop-values to leave them out",
         source.location.url(), names.front(), format_count(names.size()));
  }
  std::vector<Value> values = read_values(source, names, io);
  std::vector<std::string> dropped;
  for (size_t i = 0; i < names.size(); ++i) {
    const std::optional<std::string> unknown = find_unknown_class(values[i]);
    if (!unknown) {
      state.values.emplace(names[i], std::move(values[i]));
    } else if (may_drop) {
      dropped.push_back(names[i]);
    } else {
      fail(ErrorKind::kInvalidData,
           "{}: '{}' holds a {}, which only running its code could rebuild; pass --drop-values to "
           "leave it out",
           source.location.url(), names[i], *unknown);
    }
  }
  return dropped;
}

/// All at once, since each would otherwise cost the piece that needs it a round trip.
void locate_every_chunk(Checkpoint& source, const IoContext& io) {
  std::vector<std::pair<StoredChunk*, DType>> chunks;
  for (auto& [name, tensor] : source.index.tensors) {
    for (StoredChunk& chunk : tensor.chunks) chunks.emplace_back(&chunk, tensor.dtype);
  }
  locate_chunks(source, chunks, io);
}

/// In the order saved. DCP keeps the chunks as they are; the other formats take whole tensors.
std::vector<TensorSource> staged_tensors(const Checkpoint& source, Format format) {
  std::vector<TensorSource> tensors;
  for (const auto& [name, path] : paths_of(source.structure)) {
    const auto found = source.index.tensors.find(name);
    if (found == source.index.tensors.end()) continue;
    const TensorInfo& tensor = found->second;
    if (format != Format::kDcp || tensor.chunks.empty()) {
      tensors.push_back({name, tensor.dtype, tensor.shape, Box::whole(tensor.shape)});
      continue;
    }
    for (const StoredChunk& chunk : tensor.chunks) {
      tensors.push_back({name, tensor.dtype, tensor.shape, chunk.box});
    }
  }
  return tensors;
}

/// Fills pieces of tensors that are saved as `dtype` where they can be, by way of `scratch`.
void fill_cast(PieceLoader& loader, const TensorIndex& index, DType dtype,
               std::span<const TensorTarget> pieces, Buffer& scratch) {
  std::vector<TensorTarget> stored(pieces.begin(), pieces.end());
  std::vector<std::pair<size_t, uint64_t>> offsets;  // In `scratch`, of the pieces to cast.
  uint64_t size = 0;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const DType from = index.tensors.at(pieces[i].name).dtype;
    if (from == dtype || !can_cast(from)) continue;
    offsets.emplace_back(i, size);
    size += round_up<uint64_t>(byte_count(from, pieces[i].box.shape), sizeof(double));
  }
  if (scratch.size() < size) {
    scratch = {};
    scratch = Buffer(size);
  }
  for (const auto& [i, offset] : offsets) stored[i].data = scratch.data() + offset;
  loader.fill(stored);
  parallel_for(offsets.size(), available_cores(), [&](size_t n) {
    const size_t i = offsets[n].first;
    cast_elements(index.tensors.at(pieces[i].name).dtype, stored[i].data, dtype, pieces[i].data,
                  element_count(pieces[i].box.shape));
  });
}

/// Gives the tensors `dtype` where they can take it. Returns the most stored bytes that have to be
/// held for each byte that is written.
double cast_tensors(std::vector<TensorSource>& tensors, DType dtype) {
  double most = 0;
  for (TensorSource& tensor : tensors) {
    if (tensor.dtype == dtype || !can_cast(tensor.dtype)) continue;
    most = std::max(most, static_cast<double>(bits_of(tensor.dtype)) / bits_of(dtype));
    tensor.dtype = dtype;
  }
  return most;
}

uint64_t bytes_of_all(const std::vector<TensorSource>& tensors) {
  uint64_t total = 0;
  for (const TensorSource& tensor : tensors) total += byte_count(tensor.dtype, tensor.box.shape);
  return total;
}

void save_in_shards(const Location& folder, const State& state, uint64_t max_shard_bytes,
                    const SaveOptions& options, const IoContext& io) {
  std::vector<ModelTensor> sizes;
  sizes.reserve(state.tensors.size());
  for (const TensorSource& t : state.tensors)
    sizes.push_back({t.name, byte_count(t.dtype, t.shape)});
  const ModelPlan plan = plan_model(folder, sizes, max_shard_bytes, options, io);
  std::vector<std::string> written;
  std::span<const TensorSource> rest = state.tensors;
  try {
    for (const ModelShard& shard : plan.shards) {
      const std::span tensors = rest.first(shard.tensors.size());
      rest = rest.subspan(tensors.size());
      const State part{.tensors = {tensors.begin(), tensors.end()},
                       .metadata = state.metadata,
                       .staging = state.staging};
      write_model_shard(folder, shard.file, part, options, io);
      written.push_back(shard.file);
    }
  } catch (const Error&) {
    discard_model_shards(folder, written);
    throw;
  }
  publish_model(folder, plan, options, io);
}

}  // namespace

Conversion convert_checkpoint(Checkpoint source, const Location& destination, Format format,
                              const ConvertOptions& options, const IoContext& io) {
  if (options.memory_budget < kMinConvertBudget) {
    fail(ErrorKind::kUsage, "the memory budget must be at least {} MiB", kMinConvertBudget / kMiB);
  }
  const std::optional<Format> named = format_of_file_name(destination.key);
  if (named && named != format && format != Format::kDcp) {
    fail(ErrorKind::kUsage, "{}: is named like a {} file, but the format is {}", destination.url(),
         name_of(*named), name_of(format));
  }

  if (options.max_shard_bytes && (named || format != Format::kSafetensors)) {
    fail(ErrorKind::kUsage, "{}: --max-shard-size is only for a folder of safetensors files",
         destination.url());
  }
  if (!options.keys.empty()) keep_keys(source, options.keys);
  for (const std::string& prefix : options.strip_prefixes) strip_prefix(source, prefix);

  Conversion conversion;
  State state{.tensors = staged_tensors(source, format), .structure = source.structure};
  const uint64_t stored_bytes = bytes_of_all(state.tensors);
  const double held_for_cast = options.dtype ? cast_tensors(state.tensors, *options.dtype) : 0;
  conversion.tensor_bytes = bytes_of_all(state.tensors);
  conversion.dropped_values = take_values(source, format, options.drop_values, state, io);
  drop_leaves(*state.structure, conversion.dropped_values);
  state.metadata = source.metadata;
  for (const auto& [key, text] : source.metadata) {
    if (format != Format::kSafetensors && key != "format") {
      conversion.dropped_metadata.push_back(key);
    }
  }

  locate_every_chunk(source, io);
  const uint64_t load_budget = options.memory_budget / 8;
  PieceLoader loader(source, stored_bytes, {.memory_budget = load_budget, .verify = options.verify},
                     io);
  Buffer scratch;
  state.staging.fill = [&](std::span<const TensorTarget> pieces) {
    if (!options.dtype) return loader.fill(pieces);
    fill_cast(loader, source.index, *options.dtype, pieces, scratch);
  };
  const SaveOptions saving{.overwrite = options.overwrite,
                           .memory_budget = static_cast<uint64_t>(
                               (options.memory_budget - load_budget) / (1 + held_for_cast)),
                           .verify = options.verify};
  IoCounters own;
  const IoContext writing{io.stop, io.counters != nullptr ? io.counters : &own};
  const ProgressBar bar(options.progress, "Writing " + destination.url(), conversion.tensor_bytes,
                        [&] { return writing.counters->bytes_written.load(); });
  const Location target = named ? destination : Location{destination.store, destination.folder()};
  if (options.max_shard_bytes) {
    save_in_shards(target, state, *options.max_shard_bytes, saving, writing);
  } else {
    save_checkpoint(target, format, state, saving, writing);
  }
  return conversion;
}

}  // namespace headrace
