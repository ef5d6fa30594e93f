#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "image/cell.h"

namespace headrace::image {

// The layouts of https://arrow.apache.org/docs/format/CDataInterface.html and
// CStreamInterface.html.

struct ArrowSchema {
  const char* format;
  const char* name;
  const char* metadata;
  int64_t flags;
  int64_t n_children;
  ArrowSchema** children;
  ArrowSchema* dictionary;
  void (*release)(ArrowSchema*);
  void* private_data;
};

struct ArrowArray {
  int64_t length;
  int64_t null_count;
  int64_t offset;
  int64_t n_buffers;
  int64_t n_children;
  const void** buffers;
  ArrowArray** children;
  ArrowArray* dictionary;
  void (*release)(ArrowArray*);
  void* private_data;
};

struct ArrowArrayStream {
  int (*get_schema)(ArrowArrayStream*, ArrowSchema*);
  int (*get_next)(ArrowArrayStream*, ArrowArray*);
  const char* (*get_last_error)(ArrowArrayStream*);
  void (*release)(ArrowArrayStream*);
  void* private_data;
};

/// An Arrow table or column, held without a copy.
class ArrowData {
 public:
  /// Reads `stream` to its end; the caller still releases it.
  explicit ArrowData(ArrowArrayStream& stream);
  /// Takes both over.
  ArrowData(ArrowSchema& schema, ArrowArray& array);

  std::vector<std::string> column_names() const;
  uint64_t rows() const { return ends_.empty() ? 0 : ends_.back(); }
  /// A cell of a table. Lists and structs are JSON, but the Hub's struct of "bytes" and "path" is
  /// its bytes or else its path. Throws kInvalidData for types such as dates.
  Cell cell(size_t column, uint64_t row) const;
  /// One of `images` of a table's column.
  std::string_view image(size_t column, uint64_t row) const;
  /// The encoded images of a binary column, of a table of just that, or of the Hub's struct of
  /// "bytes" and "path". They live as long as this; a null cell is empty.
  std::vector<std::string_view> images() const;

 private:
  /// A column's chunk, and the row's place in it.
  std::pair<const ArrowArray*, int64_t> locate(size_t column, uint64_t row) const;

  std::shared_ptr<ArrowSchema> schema_;
  std::vector<std::shared_ptr<ArrowArray>> chunks_;
  std::vector<uint64_t> ends_;  ///< The row after each chunk.
};

}  // namespace headrace::image
