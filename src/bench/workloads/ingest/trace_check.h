#pragma once

#include <map>
#include <string>
#include <vector>

#include "bench/workloads/ingest/inventory.h"

// Tells whether an arm ran a recipe. Each loader makes its own random choices, so no single image
// can show that. But a step leaves a trace, such as a change of contrast, in some share of them.
namespace headrace::bench {

/// How many of the first samples are traced.
inline constexpr size_t kTraced = 512;

/// Of one image: each measure of traces.py, with a value for each view or draw.
using Traces = std::map<std::string, std::vector<double>>;

/// What the recipe's own library makes of the first samples.
struct RecipeReference {
  /// Runs `transform` in Python.
  static RecipeReference take(const Inventory& data, const std::string& transform, int side,
                              const IoContext& io);

  std::string kind;           ///< Of an image, such as "float32 3x224x224, float32 3x96x96".
  std::vector<Traces> plain;  ///< Of each sample's centre crop: one value for each measure.
  std::vector<Traces> drawn;
};

/// `delivered` has the traces of each sample of the reference. Throws kInvalidData unless they
/// follow their samples, are of the usual size, and stray from the plain ones as often.
void check_traces(const std::vector<Traces>& delivered, const RecipeReference& reference);

}  // namespace headrace::bench
