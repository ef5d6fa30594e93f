#include "base/version.h"

namespace headrace {

const char* version() { return HEADRACE_VERSION; }

}  // namespace headrace
