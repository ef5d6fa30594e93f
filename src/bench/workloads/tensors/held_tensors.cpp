#include "bench/workloads/tensors/held_tensors.h"

#include <cstring>

#include "base/buffer.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/parallel.h"
#include "bench/support/json.h"
#include "tensor/cast.h"

namespace headrace::bench {
namespace {

/// Calls `visit(first, count)` for each row of `part`, in order, with its place among the row-major
/// elements of `whole`.
template <typename Visit>
void for_each_row_of(const Box& part, const Box& whole, size_t dimension, int64_t outer,
                     const Visit& visit) {
  if (dimension == part.shape.size()) return visit(0, 1);
  const int64_t first =
      outer * whole.shape[dimension] + part.origin[dimension] - whole.origin[dimension];
  if (dimension + 1 == part.shape.size()) return visit(first, part.shape[dimension]);
  for (int64_t i = 0; i < part.shape[dimension]; ++i) {
    for_each_row_of(part, whole, dimension + 1, first + i, visit);
  }
}

}  // namespace

void HeldTensors::add(const std::string& name, const Box& box, DType stored, DType held,
                      std::byte* memory) {
  const bool staged = held != stored || (settings_.staged && bits_of(stored) >= 8);
  targets_.push_back({name, box, staged ? nullptr : memory, {}, staged, staged});
  held_.push_back({stored, held, memory});
}

LoadStats HeldTensors::load(const Checkpoint& checkpoint, const std::optional<HostGroup>& group,
                            const IoContext& io) {
  return load_tensors(checkpoint, targets_, settings_.options(), group, io, {.tiles = this});
}

Json HeldTensors::digests(int threads) const {
  std::vector<std::string> digests(targets_.size());
  parallel_for(targets_.size(), threads, [&](size_t i) {
    digests[i] = sha256_hex({held_[i].memory, byte_count(held_[i].dtype, targets_[i].box.shape)});
  });
  Json by_name = Json::object();
  for (size_t i = 0; i < targets_.size(); ++i) by_name[targets_[i].name] = digests[i];
  return by_name;
}

std::shared_ptr<std::byte> HeldTensors::allocate(uint64_t size) {
  const auto buffer = std::make_shared<Buffer>(size);
  return {buffer, buffer->data()};
}

void HeldTensors::commit(std::span<const Tile> tiles) {
  for (const Tile& tile : tiles) {
    const Held& held = held_[tile.target];
    const std::byte* from = tile.data;
    const auto copy = [&](int64_t first, int64_t count) {
      std::byte* to = held.memory + first * bits_of(held.dtype) / 8;
      const int64_t size = count * bits_of(held.stored) / 8;
      if (held.dtype == held.stored) {
        std::memcpy(to, from, size);
      } else {
        cast_elements(held.stored, from, held.dtype, to, count);
      }
      from += size;
    };
    if (tile.flat) {
      copy(tile.box.origin[0], tile.box.shape[0]);
    } else {
      for_each_row_of(tile.box, targets_[tile.target].box, 0, 0, copy);
    }
  }
}

DType stored_dtype(const Checkpoint& checkpoint, const std::string& name) {
  const auto tensor = checkpoint.index.tensors.find(name);
  if (tensor == checkpoint.index.tensors.end()) {
    fail(ErrorKind::kChanged, "{}: no longer holds '{}'", checkpoint.location.url(), name);
  }
  return tensor->second.dtype;
}

}  // namespace headrace::bench
