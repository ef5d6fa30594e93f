#pragma once

#include <string>
#include <vector>

#include "bench/workloads/tensors/load_settings.h"

namespace headrace::bench {

/// What a native worker loads into. A tensor that is converted or `staged` arrives in tiles, as it
/// would on a GPU, and is copied out of them.
class HeldTensors : private TileSink {
 public:
  explicit HeldTensors(const LoadSettings& settings) : settings_(settings) {}

  /// `memory` takes the box row-major, as `held`.
  void add(const std::string& name, const Box& box, DType stored, DType held, std::byte* memory);
  LoadStats load(const Checkpoint& checkpoint, const std::optional<HostGroup>& group,
                 const IoContext& io);
  /// The SHA-256 of each, by name.
  Json digests(int threads) const;

 private:
  struct Held {
    DType stored;
    DType dtype;
    std::byte* memory;
  };

  std::shared_ptr<std::byte> allocate(uint64_t size) override;
  void commit(std::span<const Tile> tiles) override;

  const LoadSettings& settings_;
  std::vector<TensorTarget> targets_;
  std::vector<Held> held_;
};

/// The stored dtype of a tensor that the case was planned with. Throws kChanged if it is gone.
DType stored_dtype(const Checkpoint& checkpoint, const std::string& name);

}  // namespace headrace::bench
