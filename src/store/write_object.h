#pragma once

#include <functional>
#include <string>

#include "base/error.h"
#include "store/store.h"

namespace headrace {

/// A writer's upload cannot be finished, but a new one may well succeed.
class UploadLost : public Error {
 public:
  UploadLost(std::string_view url, std::string_view cause)
      : Error(ErrorKind::kUnavailable, fmt::format("{}: {}; write it again", url, cause)) {}
};

/// Commits what `append_all` gives a writer, and starts again a few times if the upload is lost.
ObjectInfo write_object(Store& store, const std::string& key, const WriteOptions& options,
                        const IoContext& io, const std::function<void(ObjectWriter&)>& append_all);

}  // namespace headrace
