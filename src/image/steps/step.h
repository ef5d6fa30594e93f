#pragma once

#include <cstdint>
#include <functional>

namespace headrace::image::steps {

class Plan;

/// Makes its random choices for one image, from `seed` alone, and adds what they amount to to the
/// plan. It touches no pixel. steps.h has the functions that make steps.
struct Step {
  std::function<void(Plan& plan, uint64_t seed)> draw;
  /// Nothing can be drawn past this step until it has run, since it decides the image's size.
  bool is_call = false;
};

}  // namespace headrace::image::steps
