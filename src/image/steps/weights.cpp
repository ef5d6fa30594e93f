#include "image/steps/weights.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace headrace::image::steps {
namespace {

void crop_axis(AxisMap& axis, bool resized, int64_t from, int64_t count) {
  const int64_t skipped = axis.flip ? axis.outputs - from - count : from;
  axis.outputs = static_cast<int>(count);
  if (resized) {
    axis.view.output_begin += skipped;
  } else {
    axis.view = {static_cast<int>(axis.view.begin + skipped), axis.outputs, count};
  }
}

/// Whether a flip may as well come after the resize. The others break ties towards one side.
bool is_symmetric(Interpolation interpolation) {
  return interpolation > Interpolation::kNearestExact && interpolation != Interpolation::kBox;
}

double support_of(Interpolation interpolation) {
  if (interpolation == Interpolation::kBicubic) return 2;
  if (interpolation == Interpolation::kLanczos) return 3;
  return interpolation == Interpolation::kBox ? 0.5 : 1;
}

float sinc(float x) {
  x *= std::numbers::pi_v<float>;
  return x == 0 ? 1 : std::sin(x) / x;
}

/// Pillow's filters at `at`, `at + step` and so on, all of which are within the support.
void sample_filter(Interpolation interpolation, float at, float step, std::span<float> shares) {
  const auto each = [&](auto filter) {
    for (int t = 0; t < std::ssize(shares); ++t) {
      shares[t] = filter(std::abs(at + step * static_cast<float>(t)));
    }
  };
  switch (interpolation) {
    case Interpolation::kBicubic:
      return each([](float x) {
        return x < 1 ? (1.5F * x - 2.5F) * x * x + 1 : ((2.5F - 0.5F * x) * x - 4) * x + 2;
      });
    case Interpolation::kLanczos:
      return each([](float x) { return sinc(x) * sinc(x / 3); });
    case Interpolation::kHamming:
      return each([](float x) {
        return sinc(x) * (0.54F + 0.46F * std::cos(std::numbers::pi_v<float> * x));
      });
    case Interpolation::kBox:
      return each([](float) { return 1.0F; });
    default:
      return each([](float x) { return 1 - x; });
  }
}

/// Pixels of the stored axis, the last of which may stand for fewer than the others.
int reduced_extent(const StoredAxis& stored) {
  return (stored.extent + stored.reduction - 1) / stored.reduction;
}

/// Where the view begins if the stored pixels are laid upright, at full size.
int upright_begin(const AxisView& view, const StoredAxis& stored) {
  if (!stored.mirrored) return view.begin;
  return view.begin + reduced_extent(stored) * stored.reduction - stored.extent;
}

}  // namespace

Mapping take_mapping(std::span<const Op>& ops, Extent size) {
  const auto whole = [](int64_t side) {
    return AxisMap{{0, static_cast<int>(side), side}, static_cast<int>(side)};
  };
  Mapping mapping{whole(size.width), whole(size.height)};
  for (; !ops.empty(); ops = ops.subspan(1)) {
    if (const auto* crop = std::get_if<op::Crop>(ops.data())) {
      crop_axis(mapping.x, mapping.resized, crop->left, crop->size.width);
      crop_axis(mapping.y, mapping.resized, crop->top, crop->size.height);
    } else if (const auto* flip = std::get_if<op::Flip>(ops.data())) {
      AxisMap& axis = flip->axis == Axis::kX ? mapping.x : mapping.y;
      axis.flip = !axis.flip;
    } else {
      const auto* resize = std::get_if<op::Resize>(ops.data());
      if (resize == nullptr || mapping.resized) break;
      if ((mapping.x.flip || mapping.y.flip) && !is_symmetric(resize->interpolation)) break;
      mapping.x.view.scaled_length = mapping.x.outputs = static_cast<int>(resize->size.width);
      mapping.y.view.scaled_length = mapping.y.outputs = static_cast<int>(resize->size.height);
      mapping.resized = true;
      mapping.interpolation = resize->interpolation;
      mapping.tensor = resize->tensor;
    }
  }
  return mapping;
}

int64_t fold_inside(int64_t at, int64_t extent, Border border) {
  if (at >= 0 && at < extent) return at;
  if (border == Border::kEdge || extent == 1) return std::clamp<int64_t>(at, 0, extent - 1);
  const int64_t period = border == Border::kReflect ? 2 * extent - 2 : 2 * extent;
  at = (at % period + period) % period;
  if (at < extent) return at;
  return border == Border::kReflect ? period - at : period - 1 - at;
}

void Weights::reset(int output_count, int from, int end, int most_taps) {
  outputs = output_count;
  begin = from;
  length = end - from;
  taps = std::min(most_taps, length);
  first.resize(round_up(outputs, kMaxLanes));
  std::fill(first.begin() + outputs, first.end(), 0);
  weights_.assign(first.size() * taps, 0);
  shares_.resize(taps);
}

void Weights::set(int output, int from, std::span<const float> shares) {
  // Every output has `taps`, so those near the end start early, with weights of zero.
  const int start = std::min(from - begin, length - taps);
  first[output] = start;
  double total = 0;
  for (const float share : shares) total += share;
  // Rounding the running sum keeps the total exact. The offset keeps it positive.
  const double unit = kOne / total;
  double sum = kOne + 0.5;
  int given = kOne;
  uint32_t* word = &weights_[static_cast<size_t>(output) * taps + (from - begin - start)];
  for (size_t t = 0; t < shares.size(); ++t) {
    sum += shares[t] * unit;
    const int weight = static_cast<int>(sum) - given;
    word[t] = static_cast<uint16_t>(weight) * 0x10001U;
    given += weight;
  }
}

void Weights::assign(const AxisMap& axis, const Mapping& mapping, const StoredAxis& stored) {
  const AxisView& view = axis.view;
  if (mapping.interpolation <= Interpolation::kNearestExact || view.length == view.scaled_length) {
    return assign_nearest(axis, mapping, stored);
  }
  const int view_begin = upright_begin(view, stored);
  const double step =
      static_cast<double>(view.length) / stored.reduction / static_cast<double>(view.scaled_length);
  const double origin = static_cast<double>(view_begin % stored.reduction) / stored.reduction;
  const int base = view_begin / stored.reduction;
  const int limit = (view_begin + view.length - 1) / stored.reduction + 1 - base;
  const double stretch = std::max(step, 1.0);
  const double radius = support_of(mapping.interpolation) * stretch;
  const auto center = [&](int i) {
    return origin + (static_cast<double>(view.output_begin + i) + 0.5) * step;
  };
  const double shrink = 1 / stretch;
  const auto distance = [&](int pixel, int i) { return (pixel - center(i) + 0.5) * shrink; };
  const auto stored_begin = [&](int from, int to) {
    return stored.mirrored ? reduced_extent(stored) - base - to : base + from;
  };

  int most_taps = 0;
  reaches_.resize(axis.outputs);
  for (int i = 0; i < axis.outputs; ++i) {
    int low = std::max(static_cast<int>(std::floor(center(i) - radius + 0.5)), 0);
    int high = std::min(static_cast<int>(std::floor(center(i) + radius + 0.5)), limit);
    if (mapping.interpolation == Interpolation::kBox) {
      // A pixel on the box's very edge is in or out as Pillow's rounding has it.
      if (high - low > 1 && distance(low, i) <= -0.5) ++low;
      if (high - low > 1 && distance(high - 1, i) > 0.5) --high;
    }
    reaches_[i] = {low, high};
    most_taps = std::max(most_taps, high - low);
  }
  const int from = stored_begin(reaches_.front()[0], reaches_.back()[1]);
  reset(axis.outputs, from, from + reaches_.back()[1] - reaches_.front()[0], most_taps);
  for (int slot = 0; slot < outputs; ++slot) {
    const int i = axis.flip ? outputs - 1 - slot : slot;
    const auto [low, high] = reaches_[i];
    const std::span shares(shares_.data(), high - low);
    sample_filter(mapping.interpolation, static_cast<float>(distance(low, i)),
                  static_cast<float>(shrink), shares);
    if (stored.mirrored) std::ranges::reverse(shares);
    set(slot, stored_begin(low, high), shares);
  }
}

/// Each library's own arithmetic, since its rounding decides which pixel wins a tie.
void Weights::assign_nearest(const AxisMap& axis, const Mapping& mapping,
                             const StoredAxis& stored) {
  const AxisView& view = axis.view;
  const double step = static_cast<double>(view.length) / static_cast<double>(view.scaled_length);
  const float tensor_step =
      static_cast<float>(view.length) / static_cast<float>(view.scaled_length);
  const float tensor_offset = mapping.interpolation == Interpolation::kNearest ? 0 : 0.5F;
  // Pillow adds the steps up.
  const int64_t added = std::min<int64_t>(view.output_begin, kMaxSide);
  double at = (static_cast<double>(view.output_begin - added) + 0.5) * step;
  for (int64_t i = 0; i < added; ++i) at += step;

  first.resize(axis.outputs);
  for (int i = 0; i < axis.outputs; ++i, at += step) {
    const double chosen =
        mapping.tensor ? (static_cast<float>(view.output_begin + i) + tensor_offset) * tensor_step
                       : at;
    const int pixel =
        (upright_begin(view, stored) + std::min(static_cast<int>(chosen), view.length - 1)) /
        stored.reduction;
    first[axis.flip ? axis.outputs - 1 - i : i] =
        stored.mirrored ? reduced_extent(stored) - 1 - pixel : pixel;
  }
  const auto [from, last] = std::minmax({first.front(), first.back()});
  reset(axis.outputs, from, last + 1, 1);
  shares_[0] = 1;
  for (int i = 0; i < outputs; ++i) set(i, first[i], shares_);
}

void Weights::assign(std::span<const float> kernel, int extent, Border border) {
  const int reach = static_cast<int>(kernel.size() / 2);
  reset(extent, 0, extent, 2 * reach + 1);
  for (int i = 0; i < extent; ++i) {
    const int from = std::max(i - reach, 0);
    const std::span shares(shares_.data(), std::min(i + reach + 1, extent) - from);
    if (i > reach && i + reach < extent - 1) {  // The same as the last, one pixel on.
      first[i] = from;
      std::copy_n(of(reach), taps, &weights_[static_cast<size_t>(i) * taps]);
      continue;
    }
    std::ranges::fill(shares, 0);
    for (int t = -reach; t <= reach; ++t) {
      shares[fold_inside(i + t, extent, border) - from] += kernel[t + reach];
    }
    set(i, from, shares);
  }
}

}  // namespace headrace::image::steps
