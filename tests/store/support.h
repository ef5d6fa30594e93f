#pragma once

#include <gmock/gmock.h>

#include <cstring>
#include <string>

#include "base/random.h"
#include "mock_server.h"
#include "store/operations.h"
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

inline std::string read_all(const Location& file, const IoContext& io = {}) {
  return read_bytes(*file.store, {file.key}, kGiB, io).bytes;
}

inline ObjectInfo put(const Location& file, std::string_view bytes, WriteOptions options = {}) {
  options.sync = false;
  return write_bytes(*file.store, file.key, bytes_of(bytes), options, {});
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
