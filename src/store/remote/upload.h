#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "store/remote/exchange.h"
#include "store/remote/part_body.h"
#include "store/remote/remote_store.h"

namespace headrace::remote {

/// The name in an object's metadata of a random token, by which its writer knows it.
inline constexpr const char* kTokenName = "headrace-upload";

/// The answer to the request that makes an object visible.
struct Published {
  /// Unset if the store refused; empty if it succeeded without saying.
  std::optional<std::string> version;
  std::optional<Checksum> checksum;  ///< Of the new object, if the store states it.
  /// Whether it refused because the key exists. Otherwise it no longer has the upload or its parts.
  bool exists = false;
  /// Whether an earlier attempt may have taken effect, and so caused the refusal.
  bool repeated = false;
};

struct SentPart {
  std::string etag;
  std::optional<Checksum> checksum;
};

/// One object's upload in parts, in one protocol. All but `part` block.
class PartedUpload {
 public:
  virtual ~PartedUpload() = default;

  /// The request for part `number`, counted from 1. If it expects 404, that means a lost upload.
  virtual Exchange part(int number, const std::shared_ptr<PartBody>& body) = 0;
  /// Whether a new upload would avoid this failure of a part.
  virtual bool learn_from(const Error& /*failure*/) { return false; }
  /// `parts` are parts 1, 2, and so on, and `checksum` is that of them all.
  virtual Published complete(std::vector<SentPart> parts, const std::optional<Checksum>& checksum,
                             const IoContext& io) = 0;
  /// Removes what this upload is known to have left on the store, but for a completed object.
  virtual void clean_up(const IoContext& io) = 0;
};

/// What is at a key now.
struct Occupant {
  std::string version;
  bool is_ours = false;  ///< It carries this upload's token.
};

/// The ways in which a store takes one object. Each gives the object a token of its own.
class UploadProtocol {
 public:
  virtual ~UploadProtocol() = default;

  virtual Published put(const std::vector<Bytes>& body, const std::optional<Checksum>& checksum,
                        const IoContext& io) = 0;
  /// Sets `upload` before it sends anything, so that even a failed start is cleaned up.
  virtual void begin(std::unique_ptr<PartedUpload>& upload, const IoContext& io) = 0;
  virtual std::optional<Occupant> occupant(const IoContext& io) = 0;
};

/// Store::write for any protocol: one request for a small object, else parallel parts. The owners
/// of appended bytes may be dropped on a transport thread.
std::unique_ptr<ObjectWriter> make_writer(RemoteStore& store, std::string key,
                                          std::unique_ptr<UploadProtocol> protocol,
                                          const WriteOptions& options, const IoContext& io);

}  // namespace headrace::remote
