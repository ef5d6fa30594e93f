#pragma once

#include <optional>
#include <vector>

#include "bench/params.h"
#include "bench/worker.h"
#include "tensor/load.h"

// What the workloads that load tensors have in common.
namespace headrace::bench {

/// The keys that tune Headrace's tensor loader, `share` among them.
std::vector<Key> load_keys();
LoadOptions load_options_from(const Params& params);

/// The group of the worker's host for the run that `prepare_message` announces; unset if the
/// worker is alone there or `share` is off.
std::optional<HostGroup> host_group(const WorkerSetup& setup, const Json& prepare_message);

/// A box as the worker protocol carries it: a [begin, end] pair for each dimension.
Json slices_of(const Box& box);
Box box_from_slices(const Json& slices);

}  // namespace headrace::bench
