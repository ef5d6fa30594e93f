#include <filesystem>

#include "base/error.h"
#include "store/local/local_store.h"
#include "store/store.h"

namespace headrace {

Location open_location(std::string_view url, const StorageOptions& /*options*/) {
  static const std::shared_ptr<Store> local = make_local_store();
  if (url.starts_with("file://")) url.remove_prefix(7);
  if (url.empty()) fail(ErrorKind::kUsage, "the path or URL is empty");
  if (const size_t end = url.find("://"); end != std::string_view::npos) {
    fail(ErrorKind::kUsage, "unknown kind of URL '{}://'", url.substr(0, end));
  }
  return {local, std::filesystem::absolute(url).lexically_normal().string()};
}

}  // namespace headrace
