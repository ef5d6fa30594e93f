#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "bench/results/figures.h"
#include "bench/workloads/ingest/pixel_check.h"
#include "bench/workloads/ingest/trace_check.h"

namespace headrace::bench {

/// What one rank was given in one epoch: its reply to `verify`.
struct IngestEvidence {
  std::vector<int64_t> indices;  ///< Padding left out.
  std::vector<int64_t> labels;
  std::vector<std::pair<int64_t, Probe>> probes;  ///< Of every index below kProbes.
  std::vector<std::string> kinds;                 ///< The distinct `image_kind`s of the batches.
  std::vector<double> waits;  ///< Seconds before each batch; the first includes the listing.
  std::vector<double> steps;  ///< The consumer's seconds on each batch.
  Metrics metrics;
  /// Under a recipe, in place of `probes`: of every index below kTraced.
  std::vector<std::pair<int64_t, Traces>> traces;
};

void to_json(nlohmann::json& json, const IngestEvidence& evidence);
void from_json(const nlohmann::json& json, IngestEvidence& evidence);

/// Such as "float32 3x224x224".
std::string image_kind(int side);

/// Throws kInvalidData unless the ranks together got every sample exactly once, with its label, in
/// the right shape, and the first samples with their own pixels.
void check_epoch(std::span<const IngestEvidence> ranks, std::span<const int64_t> labels,
                 std::span<const Thumbnail> thumbnails, int side);
/// The same under a recipe, whose steps the first samples must show.
void check_epoch(std::span<const IngestEvidence> ranks, std::span<const int64_t> labels,
                 const RecipeReference& reference);

/// Adds the metrics of a checked epoch to `run`, which has its samples and its ranks.
void measure_epoch(std::span<const IngestEvidence> ranks, bool has_consumer, Run& run);

/// For each arm, a sentence that names its bottleneck.
std::vector<std::string> diagnose_ingest(const CaseResult& result);
/// Unset where the arm waits for the store.
std::optional<Limit> limit_of_ingest(const CaseResult& result, const ArmResult& arm);

}  // namespace headrace::bench
