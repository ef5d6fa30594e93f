#pragma once

#include <optional>
#include <string>

namespace headrace {

/// How many cores' worth of time this process's cgroups allow, as `docker --cpus` and Kubernetes
/// limits set it; nothing if there is no limit. `/proc` and `/sys` are looked for below `root`.
std::optional<double> cpu_quota(const std::string& root = "");

/// `available_cores`, or fewer if the quota would only throttle that many busy threads.
int usable_cores();

}  // namespace headrace
