#include "image/resize/filter.h"

#include <algorithm>
#include <cmath>

#include "image/pixels.h"

namespace headrace::image {

void Filter::assign(const AxisView& view, int outputs, int reduction, bool reverse) {
  const double step =
      static_cast<double>(view.length) / reduction / static_cast<double>(view.scaled_length);
  const double origin = static_cast<double>(view.begin) / reduction +
                        step * (static_cast<double>(view.output_begin) + 0.5) - 0.5;
  const double radius = std::max(step, 1.0);
  const int lowest = view.begin / reduction;
  const int highest = (view.begin + view.length - 1) / reduction;
  // An output's triangle covers the pixels nearer than `radius` to its centre.
  const auto center = [&](int i) { return origin + step * i; };
  const auto first_under = [&](int i) {
    return std::max(static_cast<int>(center(i) - radius + 1), lowest);
  };
  const auto last_under = [&](int i) {
    constexpr double kNegligible = 1e-6;
    return std::min(static_cast<int>(center(i) + radius - kNegligible), highest);
  };

  begin = first_under(0);
  length = last_under(outputs - 1) + 1 - begin;
  const size_t padded = round_up(outputs, kMaxLanes);
  first.resize(padded);
  taps.resize(padded);
  weights.assign(padded * (static_cast<size_t>(2 * radius) + 2), 0);
  max_taps = 0;
  for (int slot = 0; slot < outputs; ++slot) {
    const int i = reverse ? outputs - 1 - slot : slot;
    const int low = first_under(i);
    const int count = last_under(i) + 1 - low;
    const double offset = low - center(i);
    double total = 0;
    for (int t = 0; t < count; ++t) total += radius - std::abs(offset + t);
    // Rounding the running sum keeps the total exact however many taps there are.
    const double unit = 65535 / total;
    double sum = 0.5;
    uint32_t given = 0;
    for (int t = 0; t < count; ++t) {
      sum += (radius - std::abs(offset + t)) * unit;
      const uint32_t weight = static_cast<uint32_t>(sum) - given;
      weights[t * padded + slot] = weight * 0x10001;
      given += weight;
    }
    first[slot] = low - begin;
    taps[slot] = count;
    max_taps = std::max(max_taps, count);
  }
  std::fill(first.begin() + outputs, first.end(), first[outputs - 1]);
}

}  // namespace headrace::image
