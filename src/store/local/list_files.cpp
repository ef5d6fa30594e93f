#include <dirent.h>
#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include "base/error.h"
#include "store/local/files.h"

namespace headrace::local {
namespace {

constexpr size_t kPageEntries = 5000;

struct CloseFolder {
  void operator()(DIR* folder) const { closedir(folder); }
};

bool is_folder(DIR* folder, const dirent& entry) {
  if (entry.d_type != DT_LNK && entry.d_type != DT_UNKNOWN) return entry.d_type == DT_DIR;
  struct stat status{};
  return fstatat(dirfd(folder), entry.d_name, &status, 0) == 0 && S_ISDIR(status.st_mode);
}

/// A folder's name ends in '/', so that it sorts as the keys below it do.
std::vector<std::string> sorted_names(DIR* folder, std::string_view prefix) {
  std::vector<std::string> names;
  while (const dirent* entry = readdir(folder)) {
    const std::string_view name = entry->d_name;
    if (name == "." || name == ".." || name.starts_with(kTemporaryPrefix)) continue;
    if (!name.starts_with(prefix)) continue;
    names.emplace_back(name);
    if (is_folder(folder, *entry)) names.back() += '/';
  }
  std::sort(names.begin(), names.end());
  return names;
}

/// Walks the tree in key order, skipping whole folders that lie before the page.
class Walk {
 public:
  Walk(const ListRequest& request, const IoContext& io)
      : request_(request), io_(io), after_(std::max(request.start_after, request.page_token)) {}

  ListPage run() && {
    const size_t name_start = request_.prefix.rfind('/') + 1;
    visit(name_start == 0 ? "/" : request_.prefix.substr(0, name_start),
          std::string_view(request_.prefix).substr(name_start), 0);
    return std::move(page_);
  }

 private:
  /// `names_above` counts the entries of the enclosing folders. The next page reads them again, so
  /// a page holds at least as many keys, which keeps a whole listing linear.
  void visit(const std::string& path, std::string_view name_prefix, size_t names_above) {
    const std::unique_ptr<DIR, CloseFolder> folder(opendir(path.c_str()));
    if (!folder && (errno == ENOENT || errno == ENOTDIR)) return;
    struct stat status{};
    if (!folder || fstat(dirfd(folder.get()), &status) != 0) fail_errno(path, "list");
    const std::pair identity(status.st_dev, status.st_ino);
    if (std::find(ancestors_.begin(), ancestors_.end(), identity) != ancestors_.end()) return;

    ancestors_.push_back(identity);
    const std::vector<std::string> names = sorted_names(folder.get(), name_prefix);
    const size_t names_open = names_above + names.size();
    for (const std::string& name : names) {
      throw_if_stopped(io_.stop);
      if (page_.objects.size() >= std::max(kPageEntries, names_open)) {
        page_.next_page_token = page_.objects.back().key;
      }
      if (!page_.next_page_token.empty()) break;
      std::string key = path + name;
      if (name.ends_with('/')) {
        add_folder(std::move(key), names_open);
      } else if (key > after_) {
        add_file(folder.get(), name, std::move(key));
      }
    }
    ancestors_.pop_back();
  }

  void add_file(DIR* folder, const std::string& name, std::string key) {
    struct stat status{};
    if (fstatat(dirfd(folder), name.c_str(), &status, 0) == 0) {
      if (S_ISREG(status.st_mode)) page_.objects.push_back(describe(std::move(key), status));
    } else if (fstatat(dirfd(folder), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) {
      page_.broken_links.push_back(std::move(key));
    }
  }

  void add_folder(std::string key, size_t names_open) {
    if (key < after_ && !after_.starts_with(key)) return;
    if (request_.recursive) {
      visit(key, "", names_open);
    } else if (key > after_) {
      page_.folders.push_back(std::move(key));
    }
  }

  const ListRequest& request_;
  const IoContext& io_;
  const std::string after_;
  std::vector<std::pair<dev_t, ino_t>> ancestors_;
  ListPage page_;
};

}  // namespace

ListPage list_files(const ListRequest& request, const IoContext& io) {
  throw_if_stopped(io.stop);
  return Walk(request, io).run();
}

}  // namespace headrace::local
