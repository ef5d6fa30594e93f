#include "image/steps/plan.h"

#include "base/error.h"

namespace headrace::image::steps {

size_t Plan::draw(const Steps& steps, size_t first, Extent image, uint64_t seed) {
  size_ = image;
  tensor = false;
  ops.clear();
  erasures.clear();
  callback = nullptr;
  for (; first < steps.size() && callback == nullptr; ++first) {
    steps[first].draw(*this, mix(seed, first));
  }
  return first;
}

void Plan::add(const Op& op) {
  if (!erasures.empty()) fail(ErrorKind::kUsage, "a step follows erase; put erase last");
  Extent after = size_;
  std::visit(
      [&](const auto& each) {
        if constexpr (requires { each.size; }) after = each.size;
      },
      op);
  constexpr int64_t kMaxPlannedSide = INT32_MAX;
  if (std::min(after.width, after.height) < 1 ||
      std::max(after.width, after.height) > kMaxPlannedSide) {
    fail(ErrorKind::kInvalidData, "a step makes {} x {} pixels of {} x {}; resize the image first",
         after.width, after.height, size_.width, size_.height);
  }
  size_ = after;
  ops.push_back(op);
}

Size size_after(const Steps& steps, Size image, uint64_t seed) {
  Plan plan;
  plan.draw(steps, 0, {image.width, image.height}, seed);
  return {static_cast<int>(plan.size().height), static_cast<int>(plan.size().width)};
}

}  // namespace headrace::image::steps
