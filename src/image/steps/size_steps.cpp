#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "image/steps/plan.h"

namespace headrace::image::steps {
namespace {

void check_side(int side) { Amount(side).require_within("a side", 1, kMaxSide); }

Extent checked(Size size) {
  check_side(size.height);
  check_side(size.width);
  return {size.width, size.height};
}

using Margins = std::array<int64_t, 4>;

Margins checked(std::array<int, 4> margins) {
  for (const int margin : margins) Amount(margin).require_within("a margin", -kMaxSide, kMaxSide);
  return {margins[0], margins[1], margins[2], margins[3]};
}

void add_resize(Plan& plan, Extent size, Interpolation interpolation) {
  if (size != plan.size()) plan.add(op::Resize{size, interpolation, plan.tensor});
}

void add_crop(Plan& plan, int64_t left, int64_t top, Extent size) {
  if (size != plan.size()) plan.add(op::Crop{left, top, size});
}

void add_margins(Plan& plan, Margins margins, Padding padding) {
  Margins cut{};
  for (size_t i = 0; i < margins.size(); ++i) {
    cut[i] = std::max<int64_t>(-margins[i], 0);
    margins[i] += cut[i];
  }
  add_crop(plan, cut[0], cut[1],
           {plan.size().width - cut[0] - cut[2], plan.size().height - cut[1] - cut[3]});
  const Extent size{plan.size().width + margins[0] + margins[2],
                    plan.size().height + margins[1] + margins[3]};
  if (size != plan.size()) plan.add(op::Pad{margins[0], margins[1], size, padding});
}

Step flipping(Axis axis, double probability) {
  return random_apply({{[axis](Plan& plan, uint64_t) { plan.add(op::Flip{axis}); }}}, probability);
}

template <typename Enum, size_t kCount>
Enum parse_name(const char* what, std::string_view name,
                const std::array<std::string_view, kCount>& names) {
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<Enum>(found - names.begin());
  std::string choices;
  for (const std::string_view each : names) choices.append(choices.empty() ? "" : ", ") += each;
  fail(ErrorKind::kUsage, "unknown {} '{}'; choose from {}", what, printable(name), choices);
}

}  // namespace

Interpolation parse_interpolation(std::string_view name) {
  return parse_name<Interpolation, 7>(
      "interpolation", name,
      {"nearest", "nearest-exact", "bilinear", "bicubic", "lanczos", "box", "hamming"});
}

Border parse_border(std::string_view name) {
  return parse_name<Border, 4>("border", name, {"constant", "edge", "reflect", "symmetric"});
}

Step resize(Size size, Interpolation interpolation) {
  return {[size = checked(size), interpolation](Plan& plan, uint64_t) {
    add_resize(plan, size, interpolation);
  }};
}

Step resize_within(std::optional<int> shorter, std::optional<int> longer,
                   Interpolation interpolation) {
  if (!shorter && !longer) fail(ErrorKind::kUsage, "a resize needs a size");
  check_side(shorter.value_or(1));
  check_side(longer.value_or(1));
  return {[=](Plan& plan, uint64_t) {
    const auto [width, height] = plan.size();
    int64_t low = std::min(width, height);
    int64_t high = std::max(width, height);
    if (shorter) {
      high = *shorter * high / low;
      low = *shorter;
    }
    if (longer && (!shorter || high > *longer)) {
      low = *longer * low / high;
      high = *longer;
    }
    add_resize(plan, width <= height ? Extent{low, high} : Extent{high, low}, interpolation);
  }};
}

Step resize_keep_ratio(Size size, double longest, Interpolation interpolation, const Amount& scale,
                       bool of_area, const Amount& log_aspect) {
  Amount(longest).require_within("longest", 0, 1);
  scale.require_within("a resize's scale", 1e-2, 1e2);
  log_aspect.require_within("a resize's log_aspect", -5, 5);
  return {[=, target = checked(size)](Plan& plan, uint64_t seed) {
    Random random(seed);
    const auto width = static_cast<double>(plan.size().width);
    const auto height = static_cast<double>(plan.size().height);
    const auto [least, most] = std::minmax({width / target.width, height / target.height});
    const double shrink = most * longest + least * (1 - longest);
    const double factor = of_area ? 1 / std::sqrt(scale(random)) : scale(random);
    const double stretch = std::sqrt(std::exp(log_aspect(random)));
    add_resize(plan,
               {std::llrint(width * (factor * stretch) / shrink),
                std::llrint(height * (factor / stretch) / shrink)},
               interpolation);
  }};
}

Step random_resized_crop(Size size, Bounds scale, Bounds ratio, Interpolation interpolation) {
  Amount::uniform(scale[0], scale[1]).require_within("a crop's scale", 0, 1e4);
  Amount::uniform(ratio[0], ratio[1]).require_within("a crop's ratio", 1e-4, 1e4);
  std::ranges::sort(ratio);
  return {[=, target = checked(size)](Plan& plan, uint64_t seed) {
    Random random(seed);
    const Rect crop = choose_crop(scale, ratio, static_cast<int>(plan.size().width),
                                  static_cast<int>(plan.size().height), random);
    add_crop(plan, crop.x, crop.y, {crop.width, crop.height});
    add_resize(plan, target, interpolation);
  }};
}

Step center_crop(Size size, Padding padding) {
  return {[target = checked(size), padding](Plan& plan, uint64_t) {
    const auto before = [](int64_t lack) {
      return lack > 0 ? lack / 2 : std::llrint(static_cast<double>(lack) / 2);
    };
    const int64_t x = target.width - plan.size().width;
    const int64_t y = target.height - plan.size().height;
    add_margins(plan, {before(x), before(y), x - before(x), y - before(y)}, padding);
  }};
}

Step random_crop(Size size, std::array<int, 4> margins, bool pad_if_needed, Padding padding) {
  return {[=, target = checked(size), given = checked(margins)](Plan& plan, uint64_t seed) {
    const auto [width, height] = plan.size();
    const int64_t x = std::max<int64_t>(target.width - width - given[0] - given[2], 0);
    const int64_t y = std::max<int64_t>(target.height - height - given[1] - given[3], 0);
    if (x + y > 0 && !pad_if_needed) {
      fail(ErrorKind::kInvalidData,
           "{} x {} pixels is too small for a crop of {} x {}; resize first, or set pad_if_needed",
           width, height, target.width, target.height);
    }
    add_margins(plan, {given[0] + x, given[1] + y, given[2] + x, given[3] + y}, padding);
    Random random(seed);
    const auto left = static_cast<int64_t>(random.below(plan.size().width - target.width + 1));
    const auto top = static_cast<int64_t>(random.below(plan.size().height - target.height + 1));
    add_crop(plan, left, top, target);
  }};
}

Step pad(std::array<int, 4> margins, Padding padding) {
  return {[margins = checked(margins), padding](Plan& plan, uint64_t) {
    add_margins(plan, margins, padding);
  }};
}

Step horizontal_flip(double probability) { return flipping(Axis::kX, probability); }
Step vertical_flip(double probability) { return flipping(Axis::kY, probability); }

}  // namespace headrace::image::steps
