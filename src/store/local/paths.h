#pragma once

#include <string>
#include <string_view>

namespace headrace::local {

/// The key of what the system would open for `path`: absolute, and without "." or repeated slashes.
/// ".." after a symbolic link leads up from its target. Other links stay as they are named.
std::string absolute_path(std::string_view path);

/// The path in what follows "file://". Some programs escape it and others do not, so %XX is decoded
/// only where that leads further along files that exist.
std::string path_of_file_url(std::string_view text);

/// Where the chain of symbolic links at `path` ends, whether or not a file is there.
std::string follow_links(std::string path);

}  // namespace headrace::local
