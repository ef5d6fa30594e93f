#include "store/files/copy_file.h"

#include <sys/stat.h>

#include "base/digest.h"
#include "base/error.h"
#include "store/files/partial_file.h"
#include "store/files/read_in_order.h"
#include "store/files/receipts.h"
#include "store/operations.h"
#include "store/write_object.h"

namespace headrace {
namespace {

/// One pass over an object, which checks its bytes against the CRC or SHA-256 that the store
/// states.
class CheckedPass {
 public:
  CheckedPass(Store& source, const ObjectInfo& object, const FileCopyOptions& options,
              const IoContext& io)
      : source_(source), object_(object), options_(options), io_(io) {
    // The store itself checks what one request reads.
    if (options.verify && object.size > kOrderedBlockBytes) stated_ = source.checksum(object, io);
    if (stated_) seen_.kind = stated_->kind;
    if (options.verify) stated_sha256_ = source.sha256(object, io);
  }

  /// Counts the local file `start` as the object's first bytes.
  void skip(const Location& local, const ObjectInfo& start) {
    if (stated_ || !stated_sha256_.empty()) {
      const auto take = [&](Bytes bytes, const auto& /*owner*/) { add(bytes); };
      read_in_order(*local.store, start, 0, options_.blocks_ahead, take, {io_.stop});
    }
    advance(start.size);
  }

  void read_rest(const BlockConsumer& consume) {
    const auto take = [&](Bytes bytes, std::shared_ptr<const void> owner) {
      add(bytes);
      consume(bytes, std::move(owner));
      advance(bytes.size());
    };
    read_in_order(source_, object_, done_, options_.blocks_ahead, take, io_);
    has_sha256_ = stated_sha256_.empty() || sha256_.hex() == stated_sha256_;
  }

  bool is_sound() const { return has_sha256_ && (!stated_ || seen_ == *stated_); }

  void check() const {
    if (is_sound()) return;
    fail(ErrorKind::kInvalidData,
         "{}: the bytes that arrived do not have the {} that the store states; copy it again",
         source_.url(object_.key), has_sha256_ ? name_of(seen_.kind) : "SHA-256");
  }

  void start_over() {
    if (options_.bytes_done != nullptr) *options_.bytes_done -= done_;
    done_ = 0;
    seen_ = {seen_.kind};
    sha256_ = Sha256();
  }

 private:
  void add(Bytes bytes) {
    if (stated_) seen_.add(bytes);
    if (!stated_sha256_.empty()) sha256_.update(bytes);
  }

  void advance(uint64_t bytes) {
    done_ += bytes;
    if (options_.bytes_done != nullptr) *options_.bytes_done += bytes;
  }

  Store& source_;
  const ObjectInfo& object_;
  const FileCopyOptions& options_;
  const IoContext& io_;
  std::optional<Checksum> stated_;
  Checksum seen_;
  std::string stated_sha256_;
  Sha256 sha256_;
  bool has_sha256_ = true;
  uint64_t done_ = 0;
};

/// Links, pipes and devices are left to the local store.
bool is_absent_or_regular(const std::string& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) != 0 || S_ISREG(status.st_mode);
}

ObjectInfo resume_local_copy(Store& source, const ObjectInfo& object, const Location& destination,
                             const FileCopyOptions& options, const IoContext& io) {
  PartialFile file(destination.key, fingerprint(source, object));
  const ObjectInfo start = file.describe();
  if (start.size > object.size) {
    file.discard();
    return resume_local_copy(source, object, destination, options, io);
  }
  CheckedPass pass(source, object, options, io);
  pass.skip(destination, start);
  pass.read_rest([&](Bytes bytes, const auto& /*owner*/) { file.append(bytes); });
  if (!pass.is_sound()) file.discard();
  pass.check();
  return file.commit();
}

ObjectInfo stream_copy(Store& source, const ObjectInfo& object, const Location& destination,
                       const FileCopyOptions& options, WriteOptions settings, const IoContext& io) {
  settings.size_hint = object.size;
  CheckedPass pass(source, object, options, io);
  return write_object(*destination.store, destination.key, settings, io, [&](ObjectWriter& writer) {
    pass.start_over();
    pass.read_rest([&](Bytes bytes, auto owner) { writer.append(bytes, std::move(owner)); });
    pass.check();
  });
}

}  // namespace

ObjectInfo copy_file(Store& source, const ObjectInfo& object, const Location& destination,
                     const FileCopyOptions& options, const IoContext& io) {
  if (options.resume && object.size > kOrderedBlockBytes && !object.version.empty() &&
      !destination.store->capabilities().remote && is_absent_or_regular(destination.key)) {
    return resume_local_copy(source, object, destination, options, io);
  }
  const WriteOptions settings{.max_bytes_in_flight = options.blocks_ahead * kOrderedBlockBytes,
                              .verify = options.verify};
  return stream_copy(source, object, destination, options, settings, io);
}

ObjectInfo copy_object(Store& source, const ObjectInfo& object, const Location& destination,
                       const WriteOptions& options, const IoContext& io) {
  return stream_copy(source, object, destination, {.verify = options.verify}, options, io);
}

}  // namespace headrace
