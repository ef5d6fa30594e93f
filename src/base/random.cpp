#include "base/random.h"

#include <unistd.h>

#include "base/error.h"

namespace headrace {

std::string random_token() {
  uint64_t bits = 0;
  if (getentropy(&bits, sizeof bits) != 0) fail_errno("the kernel's random source", "read");
  return fmt::format("{:016x}", bits);
}

}  // namespace headrace
