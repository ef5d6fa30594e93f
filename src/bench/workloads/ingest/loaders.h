#pragma once

#include <vector>

#include "bench/cases/loader.h"

namespace headrace::bench {

inline constexpr const char* kRayPackages = "'ray[data,train]' torch torchvision";

std::vector<Loader> ingest_loaders();

}  // namespace headrace::bench
