#include "store/files/file_list.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "store/operations.h"

namespace headrace {
namespace {

constexpr int kNamesInFlight = 32;

bool matches_any_glob(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    const std::string glob = pattern.ends_with('/') ? pattern + '*' : pattern;
    return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
  });
}

bool is_plain_name(const std::string& pattern) {
  return pattern.find_first_of("*?[\\") == std::string::npos && !pattern.ends_with('/');
}

bool hides_listing(const Location& file, const IoContext& io) {
  try {
    file.store->list({.prefix = file.key, .recursive = false}, io);
    return false;
  } catch (const Error& error) {
    return error.kind() == ErrorKind::kPermissionDenied;
  }
}

std::vector<ObjectInfo> look_up_names(const Location& folder, const std::set<std::string>& wanted,
                                      const IoContext& io) {
  const std::vector<std::string> names(wanted.begin(), wanted.end());
  std::vector<std::optional<ObjectInfo>> found(names.size());
  std::vector<std::exception_ptr> denied(names.size());
  parallel_for(names.size(), kNamesInFlight, [&](size_t i) {
    const Location file = folder.child(names[i]);
    try {
      found[i] = file.store->stat(file.key, io);
    } catch (const Error& error) {
      // A bucket that hides its listing also answers 403 for a key that does not exist.
      if (error.kind() != ErrorKind::kPermissionDenied || !hides_listing(file, io)) throw;
      denied[i] = std::current_exception();
    }
  });
  std::vector<ObjectInfo> files;
  for (std::optional<ObjectInfo>& file : found) {
    if (file) files.push_back(std::move(*file));
  }
  if (files.empty() && denied.front()) std::rethrow_exception(denied.front());
  return files;
}

}  // namespace

bool FileFilter::takes(const std::string& name) const {
  return (include.empty() || matches_any_glob(include, name)) && !matches_any_glob(exclude, name);
}

FileList find_files(const Location& location, const FileFilter& filter, const IoContext& io) {
  FileList list{.folder = {location.store, location.folder()}};
  std::optional<ObjectInfo> file;
  std::exception_ptr denied;
  if (location.key != list.folder.key) {
    try {
      file = location.store->stat(location.key, io);
    } catch (const Error& error) {
      // A policy for "folder/*" does not cover the key "folder".
      if (error.kind() != ErrorKind::kPermissionDenied) throw;
      denied = std::current_exception();
    }
  }
  const bool by_name =
      !filter.include.empty() && std::ranges::all_of(filter.include, is_plain_name);
  // A web server answers for a folder with a page about it.
  if (file && (!by_name || location.store->capabilities().list)) {
    list.folder.key = location.key.substr(0, location.key.rfind('/') + 1);
    list.is_file = true;
    list.files = {*file};
  } else if (by_name) {
    list.files = look_up_names(list.folder, {filter.include.begin(), filter.include.end()}, io);
  } else {
    if (denied && !location.store->capabilities().list) std::rethrow_exception(denied);
    list.files = list_all(*location.store, {.prefix = list.folder.key}, io).objects;
    if (list.files.empty() && denied) std::rethrow_exception(denied);
    if (list.files.empty()) {
      fail(ErrorKind::kNotFound, "{}: no such file, and no folder with files; check the name",
           location.url());
    }
  }
  std::erase_if(list.files, [&](const ObjectInfo& f) { return !filter.takes(list.name_of(f)); });
  if (list.files.empty()) {
    fail(ErrorKind::kNotFound,
         "{}: has no file that matches {}{}; patterns go by the whole name below the folder",
         location.url(), printable(filter.include.empty() ? "*" : join(filter.include, " or ")),
         filter.exclude.empty() ? "" : " but not " + printable(join(filter.exclude, " or ")));
  }
  return list;
}

}  // namespace headrace
