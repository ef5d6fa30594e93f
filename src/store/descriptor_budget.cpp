#include "store/descriptor_budget.h"

#include <sys/resource.h>

#include <algorithm>

namespace headrace {

DescriptorBudget DescriptorBudget::current() {
  // More than this allows would fill no link.
  constexpr rlim_t kLargestUsefulLimit = 16'384;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const auto share = [&](int of_1024) {
    return std::max(
        static_cast<int>(std::min(limit.rlim_cur, kLargestUsefulLimit)) * of_1024 / 1024, 1);
  };
  return {.event_loops = std::min(share(16), 32),
          .connections = share(320),
          .sockets = share(352),
          .file_threads = share(64),
          .name_threads = std::min(share(24), 64)};
}

}  // namespace headrace
