#pragma once

#include <algorithm>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/checksum.h"
#include "base/counters.h"
#include "store/wake.h"

namespace headrace {

/// What every request of one job shares.
struct IoContext {
  std::stop_token stop;
  IoCounters* counters = nullptr;  ///< Optional; must outlive the job's requests.
};

struct ObjectInfo {
  std::string key;
  uint64_t size = 0;
  std::string version;  ///< Opaque; changes when the object does. Empty if the store cannot tell.
};

struct ListRequest {
  std::string prefix;       ///< Any leading part of a key.
  bool recursive = true;    ///< If false, keys with a further '/' collapse into `folders`.
  std::string start_after;  ///< Only keys that sort after this one.
  std::string page_token;   ///< `next_page_token` of the page before.
};

/// Keys and folders are whole, not relative to the prefix. Folder markers are left out.
struct ListPage {
  std::vector<ObjectInfo> objects;
  std::vector<std::string> folders;  ///< Each ends in '/'.
  std::string next_page_token;       ///< Empty on the last page.
  /// Local links to nothing, which are not among `objects`. Several pages may name one.
  std::vector<std::string> broken_links;
};

struct ReadRequest {
  std::string key;
  uint64_t offset = 0;
  /// Positive; unset reads to the end. A range is clipped at the end of the object, to nothing if
  /// it starts there or later.
  std::optional<uint64_t> length;
  /// If not empty, the read fails with kChanged unless the object is this version.
  std::string version;
  /// Whether a read of a whole object is checked against the checksum that the store states.
  bool verify = true;
};

/// How many bytes `request` yields from an object of `size` bytes.
inline uint64_t clipped_length(const ReadRequest& request, uint64_t size) {
  const uint64_t rest = size - std::min(request.offset, size);
  return std::min(request.length.value_or(rest), rest);
}

/// Receives one read. Calls come from the store's threads, one at a time, and must not block.
/// Retries stay hidden: the sink sees each byte once, in order, all from one version. An exception
/// from any call but `finish` ends the read and is handed to `finish`.
class ReadSink {
 public:
  virtual ~ReadSink() = default;

  /// Called once before any byte, when the reply has been checked. `length` bytes will follow.
  virtual void begin(const ObjectInfo& /*object*/, uint64_t /*length*/) {}
  /// How many of the next `wanted` bytes the sink can take now. A store asks before each
  /// `next_destination` and `write`, writes no more than that, and asks again for the rest. Zero
  /// pauses this read alone, and the store does not ask again until `wake` is called. A paused read
  /// never times out and holds up no other; `finish` may still come, as on cancellation.
  virtual size_t room(size_t wanted, const Wake& /*wake*/) { return wanted; }
  /// Where the next bytes belong, if that is one run of memory. A store that can fill it without
  /// a copy does so, and then calls `write` with a span that starts at the same address.
  virtual MutableBytes next_destination() { return {}; }
  virtual void write(Bytes bytes) = 0;
  /// The last call, made exactly once; `error` is null on success. The store never touches the
  /// sink again, so `finish` may destroy it, and may start further reads.
  virtual void finish(std::exception_ptr error) noexcept = 0;
};

struct WriteOptions {
  /// The expected size, if known, from which part sizes are chosen.
  std::optional<uint64_t> size_hint;
  /// If false, `commit` fails with kChanged when the key exists.
  bool overwrite = true;
  /// `append` waits while this many bytes are still on their way.
  uint64_t max_bytes_in_flight = 128 * kMiB;
  /// Whether a local file reaches the disk before `commit` returns.
  bool sync = true;
  /// Whether the upload carries checksums, which the store checks.
  bool verify = true;
};

class BlockSource;

/// Streams one object, uploading parts in parallel straight from the caller's memory. Nothing is
/// visible until `commit`; destroying an uncommitted writer aborts the upload.
class ObjectWriter {
 public:
  virtual ~ObjectWriter() = default;

  /// `bytes` must stay valid and unchanged until the writer drops `owner` or, without an owner,
  /// until it has committed or been destroyed.
  virtual void append(Bytes bytes, std::shared_ptr<const void> owner) = 0;
  /// Sends `source` as the whole object, pulling its blocks on this thread, in any order and again
  /// for a retry. False, with nothing done, if the writer wants `append` instead.
  virtual bool pull_from(BlockSource& /*source*/) { return false; }
  virtual ObjectInfo commit() = 0;
};

struct StoreCapabilities {
  bool list = true;
  bool write = true;
  /// False for local files, where a request costs little and few need be in flight.
  bool remote = true;
  /// False once the server has shown that it ignores Range. Reads still give the right bytes, but
  /// each downloads the object from its start, so ask for one long range of each object.
  bool ranges = true;
};

/// Chooses among the objects of a folder, by their names within it.
using NameFilter = std::function<bool(std::string_view name)>;

/// A flat space of keys: one bucket, one Hub revision, one web server or the local file system.
/// Thread-safe. Failures are Errors that name the object's URL.
class Store {
 public:
  virtual ~Store() = default;

  virtual StoreCapabilities capabilities() const = 0;
  /// How to show `key` to the user; never holds a secret.
  virtual std::string url(std::string_view key) const = 0;
  /// Differs whenever the objects may: unlike `url` it has the endpoint and a URL's query. It may
  /// hold a secret, so only its hash is ever kept.
  virtual std::string identity(std::string_view key) const { return url(key); }

  /// Unset when there is no such object.
  virtual std::optional<ObjectInfo> stat(const std::string& key, const IoContext& io) = 0;
  /// The CRC that the store states for all of that version of the object, if any. For those who
  /// read an object in several ranges; it may take a request.
  virtual std::optional<Checksum> checksum(const ObjectInfo& /*object*/, const IoContext& /*io*/) {
    return std::nullopt;
  }
  /// Likewise its SHA-256 in hexadecimal, for those who read it in order. Empty if none is stated.
  virtual std::string sha256(const ObjectInfo& /*object*/, const IoContext& /*io*/) { return {}; }
  /// One page, in key order.
  virtual ListPage list(const ListRequest& request, const IoContext& io) = 0;
  /// Starts a read and returns at once, before any call to `sink`. Every outcome, cancellation
  /// included, arrives at `sink.finish`; the sink and the store must live until then. The caller
  /// bounds how many reads are in flight.
  virtual void read(ReadRequest request, ReadSink& sink, const IoContext& io) = 0;
  virtual std::unique_ptr<ObjectWriter> write(const std::string& key, const WriteOptions& options,
                                              const IoContext& io) = 0;
  /// Removing what does not exist succeeds.
  virtual void remove(const std::string& key, const IoContext& io) = 0;
  /// Removes what killed writers left of the `chosen` objects in `folder`, which ends in '/'. A
  /// writer that is still at work on one of them fails.
  virtual void abort_uploads(const std::string& /*folder*/, const NameFilter& /*chosen*/,
                             const IoContext& /*io*/) {}
  /// Only a file system has empty folders. Any other folder stays.
  virtual void remove_empty_folder(const std::string& /*folder*/) {}

  /// What this store has looked up at a cost to a quota: the Hub's commit, listings and locations
  /// of files. Empty for other stores. It may hold signed URLs, so it is never shown or stored.
  virtual std::string export_lookups() const { return {}; }
  /// Takes over, before its first request, what a store of the same URL has looked up.
  virtual void import_lookups(std::string_view /*lookups*/) {}
};

/// Settings for one URL that override the environment, such as "endpoint_url" and "region".
using StorageOptions = std::map<std::string, std::string>;

/// A key, or a prefix of keys, in a store. A local key is an absolute path.
struct Location {
  std::shared_ptr<Store> store;
  std::string key;

  std::string url() const { return store->url(key); }
  /// This location as a folder: the key with a final '/', or empty at the root of a store.
  std::string folder() const { return key.empty() || key.ends_with('/') ? key : key + '/'; }
  Location child(std::string_view name) const { return {store, folder().append(name)}; }
};

/// Opens any number of URLs under one set of options and one copy of the environment, which the
/// constructor takes. Its stores are freed with it and their Locations. Each Hub repository stays
/// at one commit. Thread-safe; copies share their stores.
class StoreSet {
 public:
  explicit StoreSet(StorageOptions options = {});

  /// Resolves a path, file://, s3://, gs://, hf:// or http(s):// URL, without any request.
  Location open(std::string_view url) const;

 private:
  class Stores;
  std::shared_ptr<Stores> stores_;
};

/// Opens one URL in a StoreSet of its own. Connections and credentials are reused all the same.
Location open_location(std::string_view url, const StorageOptions& options = {});

}  // namespace headrace
