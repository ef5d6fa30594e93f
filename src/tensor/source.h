#pragma once

#include <functional>
#include <span>
#include <string>

#include "base/bytes.h"
#include "tensor/target.h"

// What the writers of every format take.
namespace headrace {

/// One box of a tensor that a rank saves, and the memory that holds it.
struct TensorSource {
  std::string name;
  DType dtype = DType::kU8;
  Shape shape;  ///< Of the whole tensor.
  Box box;
  const std::byte* data = nullptr;  ///< The box's first element. If null, see `Staging`.
  Shape strides;                    ///< Of `data`, in elements; empty means row-major.
};

/// Supplies the sources that have no `data`, a bounded piece at a time, so that they can be
/// generated, gathered or copied from a device while earlier pieces are uploaded.
struct Staging {
  /// Fills row-major targets, each a part of one source's box. Called on the saving thread, and
  /// again for the same elements if the store loses the upload.
  std::function<void(std::span<const TensorTarget>)> fill;
  /// Where the targets should lie, such as pinned memory. If empty, the writer takes its own.
  MutableBytes memory;
  /// Whether small targets from all over the object cost `fill` as little as large ones in order.
  /// If so, `memory` no longer limits how much is on its way to the store.
  bool any_order = false;
};

struct SaveOptions {
  /// Whether to replace a checkpoint. The old one stays loadable until the new one is whole.
  bool overwrite = false;
  /// The most memory taken for sources that cannot be sent from where they lie.
  uint64_t memory_budget = 128 * kMiB;
  /// Whether local files reach the disk before the save counts as complete.
  bool sync = true;
  /// Whether uploads carry checksums, which the store checks.
  bool verify = true;
  /// Goes into the names of DCP data files. See `CheckpointSeries`.
  std::string save_id;
};

}  // namespace headrace
