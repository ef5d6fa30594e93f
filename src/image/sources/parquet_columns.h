#pragma once

#include "image/sources/columns.h"
#include "image/sources/parquet.h"

namespace headrace::image {

/// The folders such as "label=cat" that directly hold a partitioned file, as columns.
struct Partitions {
  explicit Partitions(const Shard& file);

  std::map<std::string, Cell> values;  ///< Text, or missing.
  std::string root;                    ///< The URL of the folder above them, with its '/'.
};

/// The names of the columns to read, which every file of a dataset must agree on.
struct ParquetColumns {
  /// Finds them among the file's own and its partitions'.
  static ParquetColumns choose(const Shard& file, const ParquetFooter& footer,
                               const SourceOptions& options);

  std::string image;
  std::string label;                ///< Empty if there is none.
  std::vector<std::string> fields;  ///< Empty for the sample's key.

  bool operator==(const ParquetColumns&) const = default;
};

/// Some columns of one row group, whether the file or its partitions have them.
class RowGroup {
 public:
  /// Empty names are passed over. Throws kInvalidData unless there are at least `rows`.
  RowGroup(ParquetReader& reader, const Shard& file, uint64_t group,
           std::vector<std::string> columns, uint64_t rows, const BufferPool& pool,
           const IoContext& io);

  Cell cell(const std::string& column, uint64_t row) const;
  /// As `cell`, but a partition's text that spells an integer is one, as for pyarrow.
  Cell field(const std::string& column, uint64_t row) const;
  /// Empty for a cell without bytes.
  std::string_view image(const std::string& column, uint64_t row) const;
  /// Where the relative paths of its cells start.
  const std::string& root() const { return partitions_.root; }

 private:
  Partitions partitions_;
  ArrowData table_;
  ColumnNames names_;
};

}  // namespace headrace::image
