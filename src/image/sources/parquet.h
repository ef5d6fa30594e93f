#pragma once

#include "image/sources/arrow.h"
#include "image/sources/shards.h"

namespace headrace::image {

inline constexpr std::string_view kParquetKind = "parquet";

struct ParquetFooter {
  std::vector<std::string> columns;
  std::vector<uint64_t> group_rows;
  std::vector<uint64_t> group_bytes;  ///< Once decompressed.
  /// Those that hold text, or the Hub's struct with paths and no bytes.
  std::vector<std::string> path_columns;
  /// By column, the names that the file's metadata gives to its integers.
  std::map<std::string, std::vector<std::string>> class_names;
};

/// Parses Parquet, so that Headrace need not link against Arrow. It reads only through
/// `Shard::read`. Thread-safe.
class ParquetReader {
 public:
  virtual ~ParquetReader() = default;

  virtual ParquetFooter footer(const Shard& file, const IoContext& io) = 0;
  /// Those of `columns` that the file has, of one row group.
  virtual ArrowData read(const Shard& file, uint64_t group, const std::vector<std::string>& columns,
                         const BufferPool& pool, const IoContext& io) = 0;
};

/// Reads the footers and the labels. A block is a row group. Files that hold paths in place of
/// images are a table of URLs.
std::shared_ptr<const Dataset> open_parquet(std::vector<Shard> files, const SourceOptions& options,
                                            const IoContext& io);
std::shared_ptr<const Dataset> parse_parquet_manifest(ManifestReader& manifest,
                                                      const SourceOptions& options);

}  // namespace headrace::image
