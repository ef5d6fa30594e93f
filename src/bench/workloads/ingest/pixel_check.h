#pragma once

#include <array>

#include "bench/workloads/ingest/inventory.h"
#include "image/transform.h"

// Ties a delivered image to its sample. Each loader draws its own crops, so the check asks only
// whether some crop of the sample, mirrored or not, has the delivered colours.
namespace headrace::bench {

/// The mean of each quadrant of each channel: top left, top right, bottom left, bottom right.
using Probe = std::array<double, 12>;

/// `planes` is one float32 image, channels first.
Probe probe_of(const float* planes, int side);

/// `probe` is of an image normalised as `image::Transform` does by default.
bool could_be_crop_of(const Probe& probe, const Thumbnail& thumbnail);

}  // namespace headrace::bench
