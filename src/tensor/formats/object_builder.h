#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "store/store.h"
#include "tensor/source.h"

namespace headrace {

/// Lays out one object as a run of small headers and tensors, and then streams it to a store.
/// A tensor that is row-major in memory is sent from where it lies; any other is staged.
class ObjectBuilder {
 public:
  uint64_t size() const { return size_; }

  void add_bytes(std::string_view bytes);
  /// Adds the elements of the source's box in row-major order. Returns a number for `add_crc`.
  size_t add_tensor(TensorSource source);
  /// Adds the CRC-32 of an earlier tensor, which is computed as the tensor is sent.
  void add_crc(size_t tensor);

  /// Nothing is visible at `location` unless all of it arrives.
  void write(const Location& location, const Staging& staging, const SaveOptions& options,
             const IoContext& io) const;

 private:
  class Blocks;

  struct CrcField {
    size_t position = 0;  ///< In `Header::bytes`.
    size_t tensor = 0;
  };
  struct Header {
    std::string bytes;
    std::vector<CrcField> crcs;
  };

  /// One before each tensor, and one after the last.
  std::vector<Header> headers_ = {Header()};
  std::vector<TensorSource> tensors_;
  uint64_t size_ = 0;
  bool has_crcs_ = false;
};

/// A source for bytes that outlive it.
TensorSource source_of(std::string_view bytes);

}  // namespace headrace
