#include "store/local/paths.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "store/http/message.h"

namespace headrace::local {
namespace {

namespace fs = std::filesystem;

/// As in Linux.
constexpr int kMaxLinks = 40;

/// How many leading names of `path` exist.
int existing_depth(const fs::path& path) {
  std::error_code missing;
  fs::path start;
  int depth = 0;
  for (const fs::path& name : path) {
    start /= name;
    if (!fs::exists(start, missing)) break;
    ++depth;
  }
  return depth;
}

}  // namespace

std::string absolute_path(std::string_view path) {
  if (path.find('\0') != std::string_view::npos) {
    fail(ErrorKind::kUsage, "{}: a path cannot hold a null character", printable(path));
  }
  std::error_code error;
  std::string key = path.starts_with('/') ? "" : fs::current_path(error).string();
  if (error) {
    fail(ErrorKind::kNotFound, "{}: the current folder is gone; give an absolute path", path);
  }
  if (key == "/") key.clear();
  bool names_folder = false;
  for (const std::string& name : split(path, '/')) {
    names_folder = name.empty() || name == "." || name == "..";
    if (name == ".." && (key.empty() || fs::is_directory(key, error))) {
      if (fs::is_symlink(key, error)) key = fs::canonical(key).string();
      key.resize(std::min(key.rfind('/'), key.size()));
    } else if (!name.empty() && name != ".") {
      key += '/' + name;
    }
  }
  return names_folder ? key + '/' : key;
}

std::string path_of_file_url(std::string_view text) {
  if (text.starts_with("localhost/")) text.remove_prefix(text.find('/'));
  std::string decoded = http::percent_decode(text);
  if (decoded != text && existing_depth(decoded) > existing_depth(text)) return decoded;
  return std::string(text);
}

std::string follow_links(std::string path) {
  for (int links = 0; links < kMaxLinks; ++links) {
    std::error_code no_link;
    const fs::path target = fs::read_symlink(path, no_link);
    if (no_link) return path;
    path = fs::path(path).parent_path() / target;
  }
  errno = ELOOP;
  fail_errno(path, "create");
}

}  // namespace headrace::local
