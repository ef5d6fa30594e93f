#include "serve/storage/listing.h"

#include <fcntl.h>

#include <algorithm>
#include <utility>

namespace headrace::serve {
namespace {

class Walk {
 public:
  Walk(const Buckets& buckets, FolderIndex& index, const std::string& bucket,
       const ListQuery& query)
      : buckets_(buckets),
        index_(index),
        bucket_(bucket),
        query_(query),
        first_(std::max(query.first, query.prefix)) {}

  Listing run() && {
    visit(query_.prefix.substr(0, query_.prefix.rfind('/') + 1));
    return std::move(listing_);
  }

 private:
  void visit(const std::string& path) {
    const FileDescriptor folder = buckets_.open_path(bucket_, path, O_RDONLY | O_DIRECTORY);
    struct stat status{};
    if (!folder || fstat(folder.get(), &status) != 0) return;
    const std::pair identity(status.st_dev, status.st_ino);
    if (std::find(ancestors_.begin(), ancestors_.end(), identity) != ancestors_.end()) return;

    const std::shared_ptr<const FolderEntries> entries = index_.entries(folder.get(), status);
    if (entries->empty() && !path.empty()) add_object(path, status);
    ancestors_.push_back(identity);
    for (auto entry = skip_to_page(path, *entries); entry != entries->end() && !done_; ++entry) {
      visit_entry(folder.get(), *entry, path + entry->name);
    }
    ancestors_.pop_back();
  }

  FolderEntries::const_iterator skip_to_page(const std::string& path,
                                             const FolderEntries& entries) const {
    return std::partition_point(entries.begin(), entries.end(), [&](const FolderEntry& entry) {
      const std::string key = path + entry.name;
      return key < first_ && !(key.ends_with('/') && first_.starts_with(key));
    });
  }

  void visit_entry(int folder, const FolderEntry& entry, std::string key) {
    if (!key.starts_with(query_.prefix) || (!query_.end.empty() && key >= query_.end)) {
      done_ = true;
      return;
    }
    if (key.ends_with('/') && query_.delimiter != "/") return visit(key);
    struct stat status{};
    const int result = entry.is_link
                           ? fstat(buckets_.open_path(bucket_, key, O_PATH).get(), &status)
                           : fstatat(folder, entry.name.c_str(), &status, AT_SYMLINK_NOFOLLOW);
    if (result == 0 && (S_ISREG(status.st_mode) || key.ends_with('/'))) {
      add_object(std::move(key), status);
    }
  }

  /// Adds the object, or the prefix that the delimiter collapses it into.
  void add_object(std::string key, const struct stat& status) {
    const size_t found = query_.delimiter.empty()
                             ? std::string::npos
                             : key.find(query_.delimiter, query_.prefix.size());
    const bool collapses = found != std::string::npos;
    if (collapses) key.resize(found + query_.delimiter.size());
    if (key < first_ || (!listing_.prefixes.empty() && listing_.prefixes.back() == key)) return;

    if (listing_.objects.size() + listing_.prefixes.size() == query_.limit) {
      listing_.next = std::move(key);
      done_ = true;
    } else if (collapses) {
      listing_.prefixes.push_back(std::move(key));
    } else {
      listing_.objects.push_back(buckets_.describe(std::move(key), status));
    }
  }

  const Buckets& buckets_;
  FolderIndex& index_;
  const std::string& bucket_;
  const ListQuery& query_;
  const std::string first_;
  std::vector<std::pair<dev_t, ino_t>> ancestors_;  ///< Links may form cycles.
  Listing listing_;
  bool done_ = false;
};

}  // namespace

Listing list_objects(const Buckets& buckets, FolderIndex& index, const std::string& bucket,
                     const ListQuery& query) {
  buckets.require_bucket(bucket);
  return query.limit == 0 ? Listing() : Walk(buckets, index, bucket, query).run();
}

}  // namespace headrace::serve
