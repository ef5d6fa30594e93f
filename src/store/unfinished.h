#pragma once

#include <string_view>

#include "base/error.h"
#include "store/store.h"

namespace headrace {

/// Lies in a folder from before `headrace prepare` or `cp` writes its first file until after its
/// last.
inline constexpr std::string_view kUnfinishedMarker = ".headrace-unfinished";

/// Throws if `key`, from a listing of something about to be read, is that marker.
inline void refuse_unfinished(const Store& store, std::string_view key) {
  const size_t name_start = key.rfind('/') + 1;
  if (key.substr(name_start) != kUnfinishedMarker) return;
  fail(ErrorKind::kInvalidData,
       "{}: `headrace prepare` or a copy has not finished writing this folder, as its {} shows; "
       "wait for it, "
       "or run it again (prepare with --overwrite)",
       store.url(key.substr(0, name_start)), kUnfinishedMarker);
}

}  // namespace headrace
