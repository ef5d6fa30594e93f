#include "store/files/copy.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/parallel.h"
#include "base/progress_bar.h"
#include "base/text.h"
#include "store/files/copy_file.h"
#include "store/files/read_in_order.h"
#include "store/files/receipts.h"
#include "store/operations.h"
#include "store/unfinished.h"

namespace headrace {
namespace {

constexpr int kSmallFilesAtOnce = 32;
constexpr int kLargeFilesAtOnce = 8;
/// Shared by the large files under way.
constexpr size_t kBlocksOfAllFiles = 48;
constexpr std::string_view kCopyNote = "`headrace cp` has not finished writing this folder.\n";

struct FileToCopy {
  ObjectInfo object;
  Location destination;
};

bool is_local(const Location& location) { return !location.store->capabilities().remote; }

/// A key may be any text, and must not lead out of a local folder.
void check_fits_folder(const FileList& source, const ObjectInfo& file) {
  const std::string name = source.name_of(file);
  const auto is_odd = [](const std::string& part) {
    return part.empty() || part == "." || part == ".." || part.find('\0') != std::string::npos;
  };
  if (std::ranges::none_of(split(name, '/'), is_odd)) return;
  fail(ErrorKind::kInvalidData, "{}: no local file can have the name '{}'; exclude it",
       source.folder.url(), printable(name));
}

enum class Marker : uint8_t { kNone, kPlaced, kOfEarlierCopy };

/// Marks the folder as unfinished, if that is `needed`. A marker of another command counts as none.
Marker place_marker(const Location& marker, bool needed, const IoContext& io) try {
  Store& store = *marker.store;
  if (store.stat(marker.key, io)) {
    const bool is_ours = read_bytes(store, {.key = marker.key}, kMiB, io).bytes == kCopyNote;
    return is_ours ? Marker::kOfEarlierCopy : Marker::kNone;
  }
  if (!needed) return Marker::kNone;
  // Fails for whoever may only add files, and so could never take the marker away again.
  store.remove(marker.key, io);
  write_bytes(store, marker.key, bytes_of(kCopyNote), {}, io);
  return Marker::kPlaced;
} catch (const Error& error) {
  if (error.kind() != ErrorKind::kPermissionDenied) throw;
  return Marker::kNone;
}

/// One run of a copy.
class Copier {
 public:
  Copier(const FileList& source, const Location& destination, const CopyOptions& options,
         const IoContext& io)
      : source_(source),
        destination_(destination),
        options_(options),
        io_(io),
        receipts_(options.resume ? Receipts(destination, io) : Receipts()) {}

  CopySummary run() {
    std::vector<FileToCopy> files = files_to_copy();
    CopySummary summary{.files = files.size(),
                        .current_files = source_.files.size() - files.size()};
    for (const FileToCopy& file : files) summary.bytes += file.object.size;
    const auto large = std::ranges::stable_partition(
        files, [](const FileToCopy& file) { return file.object.size <= kOrderedBlockBytes; });
    const ProgressBar bar(options_.progress, "Copying " + source_.folder.url(), summary.bytes,
                          [this] { return bytes_done_.load(); });
    const Location marker = destination_.child(kUnfinishedMarker);
    const Marker marked = source_.is_file || !options_.resume
                              ? Marker::kNone
                              : place_marker(marker, files.size() > 1, io_);
    try {
      copy_each({files.begin(), large.begin()}, kSmallFilesAtOnce);
      copy_each(large, kLargeFilesAtOnce);
    } catch (const Error& error) {
      const bool is_untouched = !has_copied_ && error.kind() != ErrorKind::kUnavailable &&
                                error.kind() != ErrorKind::kCancelled;
      if (marked == Marker::kPlaced && is_untouched) marker.store->remove(marker.key, io_);
      throw;
    }
    if (marked != Marker::kNone) marker.store->remove(marker.key, io_);
    return summary;
  }

  /// Removes the copies whose sources have gone or changed.
  void remove_outdated() {
    Store& local = *destination_.store;
    const std::vector<ObjectInfo> copies =
        list_all(local, {.prefix = destination_.key}, io_).objects;
    parallel_for(copies.size(), kSmallFilesAtOnce, [&](size_t i) {
      const std::string key = source_.folder.key + copies[i].key.substr(destination_.key.size());
      const auto made_from = receipts_.source_of(fingerprint(local, copies[i]));
      if (!made_from || std::ranges::binary_search(source_.files, key, {}, &ObjectInfo::key))
        return;
      const std::optional<ObjectInfo> now = store().stat(key, io_);
      if (!now || fingerprint(store(), *now) != made_from) local.remove(copies[i].key, io_);
    });
  }

 private:
  Store& store() const { return *source_.folder.store; }

  bool is_current(const FileToCopy& file) const {
    Store& target = *file.destination.store;
    try {
      const std::optional<ObjectInfo> copy = target.stat(file.destination.key, io_);
      return copy &&
             receipts_.source_of(fingerprint(target, *copy)) == fingerprint(store(), file.object);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kPermissionDenied) throw;
      return false;
    }
  }

  std::vector<FileToCopy> files_to_copy() const {
    std::vector<FileToCopy> files;
    for (const ObjectInfo& object : source_.files) {
      if (!source_.is_file) refuse_unfinished(store(), object.key);
      if (destination_.key != destination_.folder()) {
        files.push_back({object, destination_});
      } else {
        if (is_local(destination_)) check_fits_folder(source_, object);
        files.push_back({object, destination_.child(source_.name_of(object))});
      }
    }
    if (receipts_.empty()) return files;
    parallel_for(files.size(), kSmallFilesAtOnce, [&](size_t i) {
      if (is_current(files[i])) files[i].destination = {};
    });
    std::erase_if(files, [](const FileToCopy& file) { return !file.destination.store; });
    return files;
  }

  void copy_each(std::span<const FileToCopy> files, int at_once) {
    if (files.empty()) return;
    // The first failure stops the files that are under way.
    std::stop_source stop;
    const std::stop_callback forward(io_.stop, [&] { stop.request_stop(); });
    std::exception_ptr first_error;
    std::atomic<size_t> unfinished = files.size();
    parallel_for(files.size(), at_once, [&](size_t i) {
      if (stop.stop_requested()) return;
      const auto& [object, destination] = files[i];
      const size_t ahead = kBlocksOfAllFiles / std::min<size_t>(unfinished, at_once);
      try {
        const ObjectInfo copy = copy_file(
            store(), object, destination,
            {.blocks_ahead = ahead, .resume = options_.resume, .bytes_done = &bytes_done_},
            {stop.get_token(), io_.counters});
        has_copied_ = true;
        receipts_.add(fingerprint(*destination.store, copy), fingerprint(store(), object));
        --unfinished;
      } catch (...) {
        if (stop.request_stop()) first_error = std::current_exception();
      }
    });
    if (first_error) std::rethrow_exception(first_error);
    throw_if_stopped(io_.stop);
  }

  const FileList& source_;
  const Location destination_;  ///< A folder if it ends in '/'.
  const CopyOptions& options_;
  const IoContext& io_;
  Receipts receipts_;
  std::atomic<uint64_t> bytes_done_ = 0;
  std::atomic<bool> has_copied_ = false;
};

/// Ends in the source's own name, which frameworks show.
std::string download_folder(const Location& source) {
  std::string url = source.url();
  while (url.ends_with('/')) url.pop_back();
  std::string name = url.substr(url.rfind('/') + 1, 100);
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '-');
  return fmt::format("{}/downloads/{}-{}", cache_directory(), name,
                     short_hash(source.store->identity(source.folder())));
}

}  // namespace

CopySummary copy_files(const Location& source, const Location& destination,
                       const CopyOptions& options, const IoContext& io) {
  if (!destination.store->capabilities().write) {
    fail(ErrorKind::kUsage, "{}: cannot be written; copy to a path, s3:// or gs://",
         destination.url());
  }
  const FileList files = find_files(source, options.filter, io);
  std::error_code absent;
  const bool into_folder =
      !files.is_file ||
      (is_local(destination) && std::filesystem::is_directory(destination.key, absent));
  const Location target{destination.store, into_folder ? destination.folder() : destination.key};
  if (!files.is_file &&
      target.store->identity(target.key).starts_with(source.store->identity(files.folder.key))) {
    fail(ErrorKind::kUsage, "{}: lies in the folder to be copied; choose another destination",
         destination.url());
  }
  return Copier(files, target, options, io).run();
}

std::string download(const Location& source, const std::optional<std::string>& folder,
                     const CopyOptions& options, const IoContext& io) {
  const auto path_of = [](std::string key) {
    if (key.size() > 1) key.pop_back();
    return key;
  };
  if (!folder && is_local(source))
    return path_of(find_files(source, options.filter, io).folder.key);
  Location target = open_location(folder ? *folder : download_folder(source));
  if (!is_local(target)) {
    fail(ErrorKind::kUsage, "{}: is not a local folder; to copy between stores, use `headrace cp`",
         target.url());
  }
  target.key = target.folder();
  if (folder) {
    copy_files(source, target, options, io);
  } else {
    const FileList files = find_files(source, options.filter, io);
    Copier copier(files, target, options, io);
    copier.remove_outdated();
    copier.run();
  }
  return path_of(target.key);
}

}  // namespace headrace
