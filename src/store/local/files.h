#pragma once

#include <sys/stat.h>

#include <memory>
#include <string>
#include <string_view>

#include "store/store.h"

// The parts of the local store.
namespace headrace::local {

/// How the name of a file that is still being written starts. Listings leave these out.
inline constexpr std::string_view kTemporaryPrefix = ".headrace-upload-";

ObjectInfo describe(std::string path, const struct stat& status);

/// Follows symbolic links, except those that dangle or lead back to a folder above them.
ListPage list_files(const ListRequest& request, const IoContext& io);

std::unique_ptr<ObjectWriter> write_file_object(const std::string& path,
                                                const WriteOptions& options, const IoContext& io);

/// See `Store::abort_uploads`. `chosen` sees only the start of a very long name.
void remove_temporaries(const std::string& folder, const NameFilter& chosen);

}  // namespace headrace::local
