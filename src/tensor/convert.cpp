#include "tensor/convert.h"

#include <algorithm>

#include "base/buffer.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/units.h"
#include "tensor/formats/plain_values.h"
#include "tensor/formats/structure.h"
#include "tensor/open/file_names.h"
#include "tensor/save.h"
#include "tensor/strided_copy.h"
#include "tensor/verifier.h"

namespace headrace {
namespace {

/// An upload holds up to two parts of 8 MiB, however little else is in flight.
constexpr uint64_t kMinConvertBudget = 32 * kMiB;
constexpr int kChecksumQueriesInFlight = 16;

/// Gives the writer each piece of a tensor as it asks for it.
class PieceLoader {
 public:
  /// The pieces add up to `total_bytes`.
  PieceLoader(const Checkpoint& source, uint64_t total_bytes, const LoadOptions& options,
              const IoContext& io)
      : source_(source), total_bytes_(total_bytes), options_(options), io_(io), verifier_(source) {
    if (options.verify) expect_objects();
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
  /// Safetensors has no CRC of its own, but the store may state one.
  void expect_objects() {
    if (source_.format != Format::kSafetensors) return;
    parallel_for(source_.index.objects.size(), kChecksumQueriesInFlight,
                 [&](size_t object) { verifier_.ask_store(static_cast<uint32_t>(object), io_); });
  }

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

/// Takes the leaves with these sorted names out of dicts, and puts None for them elsewhere.
void drop_leaves(Value& node, const std::vector<std::string>& names) {
  const auto is_dropped = [&](const Value& value) {
    return value.kind == Value::Kind::kLeaf && std::ranges::binary_search(names, value.text);
  };
  if (is_dropped(node)) {
    node = {};
  } else if (node.kind != Value::Kind::kDict) {
    for (Value& item : node.items) drop_leaves(item, names);
  } else {
    std::vector<Value> kept;
    for (size_t i = 0; i < node.items.size(); i += 2) {
      if (is_dropped(node.items[i + 1])) continue;
      kept.push_back(std::move(node.items[i]));
      drop_leaves(kept.emplace_back(std::move(node.items[i + 1])), names);
    }
    node.items = std::move(kept);
  }
}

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

  Conversion conversion;
  State state{.tensors = staged_tensors(source, format), .structure = source.structure};
  for (const TensorSource& tensor : state.tensors) {
    conversion.tensor_bytes += byte_count(tensor.dtype, tensor.box.shape);
  }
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
  PieceLoader loader(source, conversion.tensor_bytes,
                     {.memory_budget = load_budget, .verify = options.verify}, io);
  state.staging.fill = [&](std::span<const TensorTarget> pieces) { loader.fill(pieces); };
  save_checkpoint(named ? destination : Location{destination.store, destination.folder()}, format,
                  state,
                  {.overwrite = options.overwrite,
                   .memory_budget = options.memory_budget - load_budget,
                   .verify = options.verify},
                  io);
  return conversion;
}

}  // namespace headrace
