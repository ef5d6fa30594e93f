#include "base/error.h"

#include <cerrno>
#include <system_error>

namespace headrace {

void fail_errno(std::string_view object, std::string_view action) {
  const int code = errno;
  ErrorKind kind = ErrorKind::kUnavailable;
  if (code == ENOENT || code == ENOTDIR) kind = ErrorKind::kNotFound;
  if (code == EACCES || code == EPERM || code == EROFS) kind = ErrorKind::kPermissionDenied;
  if (code == EEXIST) kind = ErrorKind::kChanged;
  if (code == EISDIR || code == ELOOP || code == ENAMETOOLONG) kind = ErrorKind::kUsage;
  fail(kind, "{}: cannot {}: {}", object, action, std::generic_category().message(code));
}

}  // namespace headrace
