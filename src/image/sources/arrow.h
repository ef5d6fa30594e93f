#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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
  /// A null cell is unset.
  using Visitor = std::function<void(std::optional<std::string_view>)>;

  /// Reads `stream` to its end; the caller still releases it.
  explicit ArrowData(ArrowArrayStream& stream);
  /// Takes both over.
  ArrowData(ArrowSchema& schema, ArrowArray& array);

  std::vector<std::string> column_names() const;
  /// Calls `visit` with each cell of a table's column, as text that lasts for the call. Takes
  /// strings, integers and dictionaries of them, and throws kInvalidData for other types.
  void for_each_text(size_t column, const Visitor& visit) const;
  /// The encoded images of a binary column, of a table of just that, or of the Hub's struct of
  /// "bytes" and "path". They live as long as this; a null cell is empty.
  std::vector<std::string_view> images() const;

 private:
  std::shared_ptr<ArrowSchema> schema_;
  std::vector<std::shared_ptr<ArrowArray>> chunks_;
};

}  // namespace headrace::image
