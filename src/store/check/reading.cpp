#include "store/check/reading.h"

#include <algorithm>
#include <deque>
#include <vector>

#include "base/error.h"
#include "store/operations.h"

namespace headrace::check {
namespace {

constexpr int kMaxListings = 10;
constexpr uint64_t kBytesForRanges = 256 * kKiB;
constexpr uint64_t kMaxBytesToSum = 16 * kMiB;

}  // namespace

std::optional<ObjectInfo> find_sample(const Location& folder, const IoContext& io) {
  ObjectInfo largest;
  std::deque<std::string> prefixes{folder.folder()};
  for (int i = 0; i < kMaxListings && !prefixes.empty() && largest.size < kMaxBytesToSum; ++i) {
    ListPage page;
    try {
      page = folder.store->list({.prefix = prefixes.front(), .recursive = false}, io);
    } catch (const Error& error) {
      // A subfolder may be private, as lost+found is.
      if (i == 0 || error.kind() != ErrorKind::kPermissionDenied) throw;
    }
    prefixes.pop_front();
    prefixes.insert(prefixes.begin(), page.folders.begin(), page.folders.end());
    for (const ObjectInfo& object : page.objects) {
      if (object.size > largest.size) largest = object;
    }
  }
  return largest.size > 0 ? std::optional(largest) : std::nullopt;
}

Finding check_ranges(Store& store, const ObjectInfo& object, const IoContext& io) {
  const uint64_t size = std::min(object.size, kBytesForRanges);
  const uint64_t base = object.size - size;
  // All of the object's end; then one byte of that, its middle, and ranges that reach past it.
  const std::vector<ReadRequest> reads{{object.key, base, size},
                                       {object.key, base, 1},
                                       {object.key, base + size / 3, size / 2 + 1},
                                       {object.key, base + size / 2, size},
                                       {object.key, object.size - 1, std::nullopt}};
  std::string whole;
  bool is_ignored = false;
  for (const ReadRequest& read : reads) {
    const std::string bytes = read_bytes(store, read, size, io).bytes;
    if (whole.empty()) whole = bytes;
    if (whole.size() != size ||
        bytes != whole.substr(read.offset - base, read.length.value_or(1))) {
      return {Verdict::kFailed, "two reads of the same range gave different bytes",
              kWrongBytesRemedy};
    }
    // Each further read would download the whole object.
    is_ignored = !store.capabilities().ranges;
    if (is_ignored) break;
  }
  if (!is_ignored) return passed("ranged reads give the right bytes");
  return {Verdict::kWarning, "the server ignores Range, so each rank downloads whole files",
          "let the server and any proxy pass Range on, or copy the files to a bucket or a disk"};
}

Finding check_stated_version(Store& store, const ObjectInfo& object, const IoContext& io) {
  const std::string version = store.stat(object.key, io).value_or(ObjectInfo{}).version;
  if (version.empty()) {
    return {Verdict::kWarning,
            "the server states no version, so a cut read cannot resume and a replaced file goes "
            "unnoticed",
            "have it send ETag or Last-Modified"};
  }
  const std::string read = read_bytes(store, {object.key, 0, 1, version}, 1, io).object.version;
  if (read == version && (object.version.empty() || object.version == version)) {
    return passed("a read can be tied to one version");
  }
  return {Verdict::kFailed, "an object that has not changed is given different versions",
          "use the store's own endpoint, not a gateway or cache that makes up ETags"};
}

Finding check_stated_checksum(Store& store, const ObjectInfo& object, const IoContext& io) {
  const std::optional<Checksum> stated = store.checksum(object, io);
  if (!stated) return skipped(fmt::format("the store states none for {}", store.url(object.key)));
  if (object.size > kMaxBytesToSum) {
    return passed(fmt::format("the store states a {}", name_of(stated->kind)));
  }
  const std::string bytes = read_bytes(store, {object.key}, kMaxBytesToSum, io).bytes;
  if (checksum_of(stated->kind, bytes_of(bytes)) == *stated) {
    return passed(
        fmt::format("an object matches the {} that the store states", name_of(stated->kind)));
  }
  return {Verdict::kFailed, store.url(object.key) + " differs from its checksum",
          "write it again if it is damaged; otherwise try without any proxy or cache"};
}

}  // namespace headrace::check
