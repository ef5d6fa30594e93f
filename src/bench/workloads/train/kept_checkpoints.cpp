#include "bench/workloads/train/kept_checkpoints.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/buffer.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "bench/workloads/checkpoint/whole_tensor.h"
#include "store/operations.h"
#include "tensor/generated.h"

namespace headrace::bench {
namespace {

/// Each thread that reads a checkpoint back holds a tensor twice.
constexpr uint64_t kReadBackMemory = 2 * kGiB;
constexpr uint64_t kMostReadBackThreads = 32;

std::string step_folder_name(int64_t step) { return fmt::format("step-{}", step); }

void check_step_folders(const Location& run, const std::vector<int64_t>& steps,
                        const IoContext& io) {
  std::set<std::string> wanted;
  for (const int64_t step : steps) wanted.insert(step_folder_name(step));
  std::set<std::string> found;
  for (const ObjectInfo& object : list_all(*run.store, {.prefix = run.folder()}, io).objects) {
    const std::string name = object.key.substr(run.folder().size());
    const size_t slash = name.find('/');
    if (slash != std::string::npos && object.size > 0) found.insert(name.substr(0, slash));
  }
  if (found == wanted) return;
  const auto listed = [](const std::set<std::string>& names) {
    return join(std::vector(names.begin(), names.end()), ", ");
  };
  fail(ErrorKind::kInvalidData, "it kept the checkpoints [{}], not [{}]", printable(listed(found)),
       listed(wanted));
}

void check_generated_tensors(const Checkpoint& saved, const TrainingState& state,
                             const IoContext& io) {
  const std::vector<std::pair<std::string, StateTensor>> tensors(state.tensors.begin(),
                                                                 state.tensors.end());
  uint64_t largest = 1;
  for (const auto& [name, tensor] : tensors) {
    const auto stored = saved.index.tensors.find(name);
    if (stored == saved.index.tensors.end() || stored->second.dtype != tensor.dtype ||
        stored->second.shape != tensor.shape) {
      fail(ErrorKind::kInvalidData, "'{}' is missing, or has another shape or type", name);
    }
    largest = std::max<uint64_t>(largest, byte_count(tensor.dtype, tensor.shape));
  }
  const auto threads = std::clamp<uint64_t>(kReadBackMemory / 2 / largest, 1, kMostReadBackThreads);
  parallel_for(tensors.size(), static_cast<int>(threads), [&](size_t i) {
    const auto& [name, tensor] = tensors[i];
    const Buffer content(byte_count(tensor.dtype, tensor.shape));
    const Buffer expected(content.size());
    read_whole_tensor(saved, name, content.bytes(), io);
    generate_content(name, 0, expected.bytes());
    if (std::memcmp(content.data(), expected.data(), content.size()) == 0) return;
    fail(ErrorKind::kInvalidData, "'{}' is not what the ranks held", name);
  });
}

}  // namespace

void check_kept_checkpoints(const Location& run, const std::vector<int64_t>& steps,
                            const TrainingState& state, const IoContext& io) {
  check_step_folders(run, steps, io);
  for (const int64_t step : steps) {
    with_context("reading back " + step_folder_name(step), [&] {
      const Checkpoint saved = open_checkpoint(run.child(step_folder_name(step) + '/'), io);
      if (!saved.values.contains(kStepValue) ||
          read_values(saved, std::vector<std::string>{kStepValue}, io).front() !=
              Value::of_int(step)) {
        fail(ErrorKind::kInvalidData, "it holds the state of another step");
      }
      if (step == steps.back()) check_generated_tensors(saved, state, io);
    });
  }
}

}  // namespace headrace::bench
