#include "bench/workloads/ingest/evidence.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/results/statistics.h"
#include "bench/support/json.h"

namespace headrace::bench {
namespace {

void check_kinds(std::span<const IngestEvidence> ranks, const std::string& expected) {
  for (const IngestEvidence& evidence : ranks) {
    for (const std::string& kind : evidence.kinds) {
      if (kind == expected) continue;
      fail(ErrorKind::kInvalidData, "images came as {}, not {}", printable(kind), expected);
    }
  }
}

void check_identities(std::span<const IngestEvidence> ranks, std::span<const int64_t> labels) {
  std::vector<bool> seen(labels.size());
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const IngestEvidence& evidence = ranks[rank];
    if (evidence.labels.size() != evidence.indices.size()) {
      fail(ErrorKind::kInvalidData, "rank {} got {} samples but {} labels", rank,
           evidence.indices.size(), evidence.labels.size());
    }
    for (size_t row = 0; row < evidence.indices.size(); ++row) {
      const int64_t index = evidence.indices[row];
      if (index < 0 || index >= std::ssize(labels)) {
        fail(ErrorKind::kInvalidData, "rank {} got sample {}, but there are only {}", rank, index,
             labels.size());
      }
      if (seen[index]) fail(ErrorKind::kInvalidData, "sample {} came twice in one epoch", index);
      seen[index] = true;
      if (evidence.labels[row] != labels[index]) {
        fail(ErrorKind::kInvalidData, "sample {} came with label {}, not {}", index,
             evidence.labels[row], labels[index]);
      }
    }
  }
  if (const auto missing = std::count(seen.begin(), seen.end(), false); missing > 0) {
    fail(ErrorKind::kInvalidData, "{} of {} samples never came; the first is sample {}",
         format_count(missing), format_count(labels.size()),
         std::find(seen.begin(), seen.end(), false) - seen.begin());
  }
}

void check_pixels(std::span<const IngestEvidence> ranks, std::span<const Thumbnail> thumbnails) {
  std::vector<uint8_t> matched(thumbnails.size());
  parallel_for(thumbnails.size(), available_cores(), [&](size_t index) {
    for (const IngestEvidence& evidence : ranks) {
      for (const auto& [probed, probe] : evidence.probes) {
        if (std::cmp_equal(probed, index))
          matched[index] = could_be_crop_of(probe, thumbnails[index]);
      }
    }
  });
  // A small crop of a busy picture can fall between the thumbnail's pixels.
  const size_t wrong = std::ranges::count(matched, 0);
  if (wrong > ceil_div<size_t>(thumbnails.size() - 1, 4)) {
    fail(ErrorKind::kInvalidData,
         "{} of the first {} samples came with pixels that no crop of them has; check the order of "
         "the indices, the channels and the normalisation",
         wrong, thumbnails.size());
  }
}

double sum_after_first(const std::vector<double>& values) {
  return values.empty() ? 0 : std::accumulate(values.begin() + 1, values.end(), 0.0);
}

}  // namespace

void to_json(Json& json, const IngestEvidence& evidence) {
  json = {{"indices", evidence.indices}, {"labels", evidence.labels}, {"probes", evidence.probes},
          {"kinds", evidence.kinds},     {"waits", evidence.waits},   {"steps", evidence.steps},
          {"metrics", evidence.metrics}, {"traces", evidence.traces}};
}

void from_json(const Json& json, IngestEvidence& evidence) {
  evidence = {json.at("indices"),
              json.at("labels"),
              json.at("probes"),
              json.at("kinds"),
              json.at("waits"),
              json.at("steps"),
              json.value("metrics", Metrics()),
              json.value("traces", decltype(evidence.traces)())};
}

std::string image_kind(int side) { return fmt::format("float32 3x{0}x{0}", side); }

void check_epoch(std::span<const IngestEvidence> ranks, std::span<const int64_t> labels,
                 std::span<const Thumbnail> thumbnails, int side) {
  check_kinds(ranks, image_kind(side));
  check_identities(ranks, labels);
  check_pixels(ranks, thumbnails);
}

void check_epoch(std::span<const IngestEvidence> ranks, std::span<const int64_t> labels,
                 const RecipeReference& reference) {
  check_kinds(ranks, reference.kind);
  check_identities(ranks, labels);
  std::vector<Traces> delivered(reference.drawn.size());
  for (const IngestEvidence& evidence : ranks) {
    for (const auto& [index, traces] : evidence.traces) {
      if (index >= 0 && index < std::ssize(delivered)) delivered[index] = traces;
    }
  }
  check_traces(delivered, reference);
}

void measure_epoch(std::span<const IngestEvidence> ranks, bool has_consumer, Run& run) {
  std::vector<double> waits;
  double computing = 0;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const IngestEvidence& evidence = ranks[rank];
    Metrics own = evidence.metrics;
    if (!evidence.waits.empty()) {
      own["first_batch_seconds"] = evidence.waits.front();
      waits.insert(waits.end(), evidence.waits.begin() + 1, evidence.waits.end());
    }
    computing += sum_after_first(evidence.steps);
    // The job waits for its slowest rank.
    for (const auto& [name, value] : own) run.metrics[name] = std::max(run.metrics[name], value);
    if (rank < run.ranks.size()) run.ranks[rank].metrics.merge(own);
  }
  if (!waits.empty()) {
    const double waiting = std::accumulate(waits.begin(), waits.end(), 0.0);
    if (has_consumer) run.metrics["utilisation"] = computing / (computing + waiting);
    run.metrics["batch_wait_p50"] = quantile(waits, 0.5);
    run.metrics["batch_wait_p99"] = quantile(waits, 0.99);
  }
  if (run.cpu_seconds > 0) {
    run.metrics["images_per_cpu_second"] = run.samples.value() / *run.cpu_seconds;
    run.metrics["busy_cores"] = *run.cpu_seconds / run.seconds;
  }
}

}  // namespace headrace::bench
