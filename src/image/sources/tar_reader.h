#pragma once

#include <exception>

#include "image/sources/tar_headers.h"

struct archive;

namespace headrace::image {

struct Extent {
  uint64_t offset = 0;  ///< Zero for nothing, since a member follows its header.
  uint64_t length = 0;

  uint64_t end() const { return offset + length; }
};

struct TarMember {
  std::string path;
  Extent extent;
  bool plain = true;  ///< False for a link or a sparse file, whose content is not the extent.
};

/// The files of one shard that are not hidden, through libarchive.
class TarReader {
 public:
  /// Has up to `requests` in flight.
  TarReader(const Shard& shard, size_t requests, const IoContext& io);

  std::optional<TarMember> next();
  /// That of the member which `next` gave last.
  std::string content(const TarMember& member);

 private:
  /// The next bytes of the shard, which last until the next call.
  std::string_view read_on();
  int64_t check(int64_t status);

  const Shard& shard_;
  const IoContext& io_;
  ShardPieces pieces_;
  Buffer chunk_;
  uint64_t position_ = 0;
  std::exception_ptr error_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

}  // namespace headrace::image
