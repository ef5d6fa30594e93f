#pragma once

#include <optional>
#include <string>

#include "bench/support/process.h"

namespace headrace::bench {

/// This process's place in a job that torchrun or Slurm's srun started.
struct JobMember {
  int rank = 0;
  int size = 1;
  std::string node;            ///< The same for the processes of one node.
  std::string master_address;  ///< Where rank 0 runs.
  std::string master_port;
};

/// From the environment; unset outside a job. Throws kUsage if the variables make no sense.
std::optional<JobMember> job_member();

/// How many processes the job has. 1 outside a job, or if its size is not a number: every command
/// asks, and most have no use for a job.
int job_size();

/// Hides the job from a worker, whose rank is the one in its `setup` message.
EnvironmentChanges without_job_variables();

/// "gpu01" for Slurm's "gpu[01-04,09],cpu1".
std::string first_slurm_node(const std::string& node_list);

}  // namespace headrace::bench
