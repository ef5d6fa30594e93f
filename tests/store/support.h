#pragma once

#include <gmock/gmock.h>

#include <cstring>
#include <string>

#include "base/buffer.h"
#include "base/random.h"
#include "mock_server.h"
#include "store/block_source.h"
#include "store/operations.h"
#include "store/write_object.h"
#include "support/errors.h"

namespace headrace::test {

inline std::string random_bytes(size_t size, uint64_t seed = 1) {
  std::string bytes(round_up<size_t>(size, 8), '\0');
  Random random(seed);
  for (size_t i = 0; i < size; i += 8) {
    const uint64_t word = random.next();
    std::memcpy(&bytes[i], &word, 8);
  }
  bytes.resize(size);
  return bytes;
}

inline const std::string kObject = random_bytes(1000);

inline std::string s3_error(int status, std::string_view code) {
  return reply(status, {}, fmt::format("<Error><Code>{}</Code></Error>", code));
}

inline std::string read_all(const Location& file, const IoContext& io = {}) {
  return read_bytes(*file.store, {file.key}, kGiB, io).bytes;
}

inline ObjectInfo put(const Location& file, std::string_view bytes, WriteOptions options = {}) {
  options.sync = false;
  return write_bytes(*file.store, file.key, bytes_of(bytes), options, {});
}

/// Copies its bytes into each block that it is asked for, as a tensor on a device would.
class CopiedBlocks final : public BlockSource {
 public:
  CopiedBlocks(std::string_view bytes, size_t memory) : bytes_(bytes_of(bytes)), memory_(memory) {}

  uint64_t size() const override { return bytes_.size(); }
  MutableBytes memory() const override { return memory_.bytes(); }
  uint64_t place(uint64_t offset, uint64_t max_length, MutableBytes block,
                 std::vector<Bytes>& pieces) override {
    block = block.first(std::min<uint64_t>(block.size(), max_length));
    pieces.push_back(placed_.emplace_back(offset, block).second);
    return block.size();
  }
  void fill() override {
    for (const auto& [offset, block] : std::exchange(placed_, {})) {
      std::memcpy(block.data(), bytes_.data() + offset, block.size());
    }
  }

 private:
  Bytes bytes_;
  mutable Buffer memory_;
  std::vector<std::pair<uint64_t, MutableBytes>> placed_;
};

/// As `put`, but the parts pull the bytes through that much memory.
inline ObjectInfo put_blocks(const Location& file, std::string_view bytes,
                             WriteOptions options = {}, size_t memory = kMiB,
                             const IoContext& io = {}) {
  options.sync = false;
  CopiedBlocks blocks(bytes, memory);
  return write_object(*file.store, file.key, options, io, [&](ObjectWriter& writer) {
    if (!writer.pull_from(blocks)) append_in_order(writer, blocks);
  });
}

/// Options for a server on loopback. A port may be used again, and the region keeps what was learnt
/// about its last server out of the new store.
inline StorageOptions options_for(const std::string& endpoint, StorageOptions more = {}) {
  more.merge(StorageOptions{{"endpoint_url", endpoint},
                            {"access_key_id", "key"},
                            {"secret_access_key", "hush-hush"},
                            {"token", "hush-token"},
                            {"region", random_token()}});
  return more;
}

/// Scripts count on each request coming once, however long a busy machine takes to answer it.
inline StorageOptions options_for(const MockServer& server, StorageOptions more = {}) {
  more.emplace("hedge", "false");
  return options_for(server.url(), std::move(more));
}

inline Location file_on(const MockServer& server, const std::string& scheme = "s3",
                        StorageOptions more = {}) {
  return open_location(scheme + "://bucket/key", options_for(server, std::move(more)));
}

}  // namespace headrace::test
