#pragma once

#include <optional>
#include <string>

#include "store/operations.h"
#include "tensor/checkpoint.h"
#include "tensor/formats/sparse_object.h"
#include "tensor/formats/torch_types.h"

namespace headrace {

inline constexpr std::string_view kPickleRecord = "data.pkl";
inline constexpr std::string_view kByteOrderRecord = "byteorder";
inline constexpr std::string_view kStorageFolder = "data/";

/// Indexes a zip that torch.save wrote. Every chunk lies in object 0, which the caller adds.
Checkpoint parse_torch_save(SparseObject& bytes);

/// As `parse_torch_save`, usually in one more round trip. `head` is the start of the file.
Checkpoint open_torch_save(Store& store, ReadResult head, const IoContext& io);

/// The tensor in an archive that holds nothing else, as DCP stores each chunk.
struct ArchivedTensor {
  DType dtype = DType::kU8;
  Shape shape;
  Shape strides;
  uint64_t offset = 0;  ///< Of the first element, from the start of the archive.
  ChunkRecord record;   ///< Its offset counts from there too.
};

/// Goes by the first bytes of an archive of `archive_size`. Unset if they do not tell.
std::optional<ArchivedTensor> peek_archived_tensor(std::string_view head, uint64_t archive_size);
ArchivedTensor parse_archived_tensor(SparseObject& bytes);

/// The value that torch.save wrote as `bytes`, with any tensors in it inline. Bytes in some other
/// format give an unknown value.
Value parse_archived_value(std::string_view bytes);

}  // namespace headrace
