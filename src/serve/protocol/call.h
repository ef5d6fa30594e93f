#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "serve/faults.h"
#include "serve/message.h"
#include "serve/protocol/integrity.h"
#include "serve/refusal.h"
#include "serve/storage/buckets.h"
#include "serve/storage/listing.h"
#include "serve/storage/multipart_upload.h"
#include "serve/storage/registry.h"
#include "serve/storage/resumable_upload.h"

// What the protocols share.
namespace headrace::serve {

struct Protocol;

struct Storage {
  Buckets buckets;
  std::string_view scheme;  ///< Of the URLs that lead here.
  FolderIndex folders;
  Registry<MultipartUpload> multipart_uploads;
  Registry<ResumableUpload> resumable_uploads;
};

/// One request, as its handler sees it.
struct Call {
  Storage& storage;
  const Protocol& protocol;
  Request request;
  std::string bucket;
  std::string key;
  Fault fault;
  std::string body;  ///< Whole, for a handler that answers; empty for one that receives.
};

/// Takes the bytes of an object as they arrive, and answers after the last.
struct Receiver {
  std::function<void(std::string_view)> write;
  std::function<Response()> finish;
};

/// A request's handler: one of `answer` and `receive`. The Call outlives the Receiver.
struct Route {
  Operation operation = Operation::kOther;
  Response (*answer)(const Call&) = nullptr;
  Receiver (*receive)(const Call&) = nullptr;
};

struct Protocol {
  /// Fills in the bucket and the key. Throws a Refusal for a request that it does not know.
  Route (*route)(Call&);
  Response (*describe)(const Refusal&);
};

/// S3, which with a few more headers is also the XML API of GCS.
extern const Protocol kS3Protocol;
/// The JSON API of GCS.
extern const Protocol kGcsProtocol;
bool is_gcs_path(std::string_view path);

Refusal not_implemented(const Request& request);

Response delete_bucket(const Call& call);

/// Not an MD5, and shaped like the ETag of a multipart object so that no client takes it for one.
std::string etag_of(const ObjectStatus& object);
http::Headers version_headers(const ObjectStatus& object);

/// The conditions of either protocol. `request` must outlive the result.
Precondition precondition_of(const Request& request);
/// The call's object, provided that the request's conditions hold.
OpenObject open_checked(const Call& call);

/// Answers a GET or HEAD of an object's bytes.
Response read_object(const Call& call);
/// Stores the body as the call's object.
Receiver write_object(const Call& call,
                      Response (*describe)(const Call&, const ObjectStatus&, const Attributes&));
/// Those of `sources` one after another, if each has some.
std::optional<Checksums> joined_checksums(const Call& call, std::span<const OpenObject> sources);
/// Stores `sources`, one after another, as the call's object.
ObjectStatus concatenate(const Call& call, std::span<const OpenObject> sources,
                         const Attributes& attributes);

/// A page of the call's bucket. `limit_name` is the parameter that caps its length.
Listing list_page(const Call& call, std::string first, std::string_view limit_name);

}  // namespace headrace::serve
