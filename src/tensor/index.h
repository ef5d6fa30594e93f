#pragma once

#include <map>
#include <string>
#include <vector>

#include "store/store.h"
#include "tensor/box.h"

namespace headrace {

/// The record of a torch.save archive that holds a located chunk, and perhaps other views too.
struct ChunkRecord {
  uint64_t offset = 0;  ///< Of its data, in the object.
  uint64_t size = 0;    ///< Zero if the format has no CRC.
  uint32_t crc = 0;     ///< Zero if the writer computed none.
  /// If so, `crc` is not known: it lies in the zip data descriptor that follows the data.
  bool crc_follows = false;
};

/// Where one box of a tensor is stored.
struct StoredChunk {
  Box box;
  uint32_t object = 0;  ///< Position in `TensorIndex::objects`.
  uint64_t offset = 0;  ///< The byte in the object where the box's first element lies.
  Shape strides;        ///< In elements; never negative, zero in an expanded tensor.
  /// Not zero while the chunk is not located: `offset` is then the start of a torch.save archive
  /// of this many bytes that holds it, and `strides` is empty. See `locate_chunks`.
  uint64_t archive_size = 0;
  /// The archive is compressed with zstd, so it is never located and can only be read whole.
  bool compressed = false;
  ChunkRecord record;
};

struct TensorInfo {
  DType dtype = DType::kU8;
  Shape shape;
  std::vector<StoredChunk> chunks;  ///< They do not overlap.
};

/// What every format parses to.
struct TensorIndex {
  std::vector<ObjectInfo> objects;
  std::map<std::string, TensorInfo, std::less<>> tensors;
};

}  // namespace headrace
