#include "bench/support/batch_job.h"

#include <charconv>

#include "base/error.h"
#include "base/text.h"

namespace headrace::bench {
namespace {

/// Below the ports that the kernel hands out.
constexpr int kFirstSlurmPort = 20'000;
constexpr int kSlurmPorts = 10'000;
constexpr int kPortsForEachJob = 16;

std::string job_variable(const char* name) { return environment_variable(name).value_or(""); }

/// Zero if the variable is unset.
int number_of(const char* name) {
  const std::string text = environment_variable(name).value_or("0");
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end != '\0' || number < 0) {
    fail(ErrorKind::kUsage, "{} is '{}', not a whole number; correct or unset it", name, text);
  }
  return number;
}

JobMember slurm_member() {
  const int step = number_of("SLURM_JOB_ID") % kSlurmPorts * kPortsForEachJob +
                   number_of("SLURM_STEP_ID") % kSlurmPorts;
  return {number_of("SLURM_PROCID"), number_of("SLURM_STEP_NUM_TASKS"),
          job_variable("SLURM_NODEID"),
          environment_variable("MASTER_ADDR")
              .value_or(first_slurm_node(job_variable("SLURM_STEP_NODELIST"))),
          environment_variable("MASTER_PORT")
              .value_or(std::to_string(kFirstSlurmPort + step % kSlurmPorts))};
}

}  // namespace

std::optional<JobMember> job_member() {
  const auto is_set = [](const char* name) { return environment_variable(name).has_value(); };
  std::optional<JobMember> member;
  if (is_set("RANK") && is_set("WORLD_SIZE") && is_set("MASTER_ADDR") && is_set("MASTER_PORT")) {
    member = {number_of("RANK"), number_of("WORLD_SIZE"), job_variable("GROUP_RANK"),
              job_variable("MASTER_ADDR"), job_variable("MASTER_PORT")};
  } else if (is_set("SLURM_STEP_NUM_TASKS") && is_set("SLURM_PROCID")) {
    member = slurm_member();
  }
  if (member && member->rank >= member->size) {
    fail(ErrorKind::kUsage,
         "the environment says that this is rank {} of a job of {}; correct or unset its variables",
         member->rank, member->size);
  }
  return member;
}

int job_size() {
  try {
    return job_member().value_or(JobMember()).size;
  } catch (const Error&) {
    return 1;
  }
}

EnvironmentChanges without_job_variables() {
  EnvironmentChanges changes;
  for (const char* name :
       {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "MASTER_ADDR",
        "MASTER_PORT", "TORCHELASTIC_USE_AGENT_STORE", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}) {
    changes[name] = "";
  }
  return changes;
}

std::string first_slurm_node(const std::string& node_list) {
  std::string name;
  for (size_t i = 0; i < node_list.size() && node_list[i] != ','; ++i) {
    if (node_list[i] != '[') {
      name += node_list[i];
      continue;
    }
    name += node_list.substr(i + 1, node_list.find_first_of("-,]", i) - i - 1);
    i = std::min(node_list.find(']', i), node_list.size());
  }
  return name;
}

}  // namespace headrace::bench
