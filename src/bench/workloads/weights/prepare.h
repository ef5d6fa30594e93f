#pragma once

#include <stop_token>
#include <string>

#include "store/store.h"

namespace headrace::bench {

/// Empty and zero mean not given.
struct WeightsPreparation {
  int layers = 0;
  std::string variant;
  std::string sharding;
  int ranks = 0;
  std::string sharding_out;
};

/// Generates or mirrors a model into `destination` and writes its sharding spec, if one is asked
/// for. The files beside its weights go too, except other weights. Unless `overwrite` is set, it
/// writes nothing when one of the files exists.
void prepare_weights(const std::string& source, const StorageOptions& source_options,
                     const Location& destination, bool overwrite,
                     const WeightsPreparation& preparation, const std::stop_token& stop);

}  // namespace headrace::bench
