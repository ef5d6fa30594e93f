#pragma once

#include <functional>

namespace headrace {

/// Ends one pause of a read or an upload. Whoever pauses keeps a copy and calls it once, from any
/// thread, even before the call that pauses has returned. It is cheap, never blocks, never calls
/// back on the caller's stack, and is harmless after the request has ended.
using Wake = std::function<void()>;

}  // namespace headrace
