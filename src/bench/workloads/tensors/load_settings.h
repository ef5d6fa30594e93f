#pragma once

#include <optional>

#include "bench/cases/case.h"
#include "bench/running/native_worker.h"
#include "tensor/load.h"

// What the workloads that load tensors have in common.
namespace headrace::bench {

enum class Device { kCpu, kCuda };

/// The keys that say where tensors go, and those that tune Headrace's loader.
struct LoadSettings {
  Device device = Device::kCpu;
  std::optional<std::string> dtype;
  bool staged = false;
  bool share = true;
  std::optional<double> over_read_limit;
  std::optional<uint64_t> read_size;
  std::optional<int> requests_in_flight;
  std::optional<uint64_t> memory_budget;

  void bind(Keys& keys);
  /// Gives `dtype` the name that torch uses. Throws kUsage for one that nothing converts to.
  void complete();
  LoadOptions options() const;
  /// The dtype in which a stored tensor is held. Throws kUsage if it cannot be converted.
  DType held_as(DType stored) const;
  /// The end of a case's description, such as ", on GPUs".
  std::string description() const;
  /// The group of the worker's host for the run that `prepare_message` announces; unset if the
  /// worker is alone there or `share` is off.
  std::optional<HostGroup> host_group(const WorkerSetup& setup, const Json& prepare_message) const;
};

/// A box as the worker protocol carries it: a [begin, end] pair for each dimension.
Json slices_of(const Box& box);
Box box_from_slices(const Json& slices);

}  // namespace headrace::bench
