#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "store/remote/exchange.h"
#include "store/remote/remote_store.h"

namespace headrace::remote {

/// The answer to the request that makes an object visible.
struct Published {
  /// Unset if the store refused because the key exists or the upload is gone; empty if it succeeded
  /// without saying.
  std::optional<std::string> version;
  /// Whether an earlier attempt may have taken effect, and so caused that refusal.
  bool repeated = false;
};

/// One object's upload in parts, in one protocol. All but `part` block.
class PartedUpload {
 public:
  virtual ~PartedUpload() = default;

  /// The request for part `number`, counted from 1, without its body.
  virtual Exchange part(int number) = 0;
  /// `replies` are those to parts 1, 2, and so on.
  virtual Published complete(const std::vector<http::Reply>& replies, const IoContext& io) = 0;
  /// Removes all that the upload has left on the store, but for a completed object.
  virtual void clean_up(const IoContext& io) = 0;
};

/// The ways in which a store takes one object.
class UploadProtocol {
 public:
  virtual ~UploadProtocol() = default;

  virtual Published put(std::vector<Bytes> body, const IoContext& io) = 0;
  /// Sets `upload` before it sends anything, so that even a failed start is cleaned up.
  virtual void begin(std::unique_ptr<PartedUpload>& upload, const IoContext& io) = 0;
};

/// Store::write for any protocol: one request for a small object, else parallel parts. The owners
/// of appended bytes may be dropped on a transport thread.
std::unique_ptr<ObjectWriter> make_writer(RemoteStore& store, std::string key,
                                          std::unique_ptr<UploadProtocol> protocol,
                                          const WriteOptions& options, const IoContext& io);

}  // namespace headrace::remote
