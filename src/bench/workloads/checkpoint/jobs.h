#pragma once

#include <memory>
#include <stop_token>

#include "bench/running/job.h"
#include "bench/workloads/checkpoint/state.h"

// The harness's side of the checkpoint workload.
namespace headrace::bench {

std::unique_ptr<Job> make_load_job(const Case& point, const std::stop_token& stop);
std::unique_ptr<Job> make_save_job(const Case& point, const std::stop_token& stop);

/// What follows a folder's URL to name the checkpoint in it.
inline std::string entry_of(Format format) { return format == Format::kDcp ? "" : "state.pt"; }

/// Whether the arm's workers hold their state in torch.
bool uses_torch(const Case& point, const Arm& arm);

/// The memory that the hungriest of `arms` takes over all ranks.
uint64_t memory_needed(const TrainingState& state, Format format, const Case& point,
                       const std::vector<Arm>& arms, int hosts);

/// Such as "1.15 GB of state in 48 tensors".
std::string describe_size(const TrainingState& state);
/// For the name of a fixture: nothing, "-mixed" or "-float32".
std::string_view precision_suffix(const CheckpointSettings& settings);
void add_notes(const CheckpointSettings& settings, CaseResult& result);

/// Fills in the run's bytes, and gives it the largest of each metric in the ranks' evidence.
void record_run(const TrainingState& state, const std::vector<Json>& evidence, Run& run);

}  // namespace headrace::bench
