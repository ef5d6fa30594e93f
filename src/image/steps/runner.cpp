#include "image/steps/runner.h"

#include <algorithm>

#include "base/error.h"
#include "image/resize/resize.h"
#include "image/steps/erasure.h"

namespace headrace::image::steps {
namespace {

bool has_size(const Transform& transform, Extent size) {
  return size == Extent{transform.width, transform.height};
}

}  // namespace

Runner::Runner(const Transform& transform)
    : transform_(transform),
      layout_(transform.parts()),
      views_(std::max<size_t>(transform.views.size(), 1)),
      painter_(transform.max_pixels),
      parts_(layout_.size()) {
  for (size_t i = 0; i < views_.size(); ++i) {
    views_[i].transform = transform.views.empty() ? &transform : &transform.views[i];
  }
}

void Runner::draw(Extent size, uint64_t seed) {
  size_ = size;
  for (size_t i = 0; i < views_.size(); ++i) {
    Drawn& view = views_[i];
    const Transform& transform = *view.transform;
    view.seed = transform_.views.empty() ? seed : mix(seed, i);
    view.next_step = view.plan.draw(transform.steps, 0, size, view.seed);
    view.rest = view.plan.ops;
    view.mapping = take_mapping(view.rest, size);
    if (transform.steps.empty()) {
      const View chosen = choose_view(transform, static_cast<int>(size.width),
                                      static_cast<int>(size.height), view.seed);
      view.mapping = {{chosen.x, transform.width, chosen.flip}, {chosen.y, transform.height}, true};
    }
  }
}

std::optional<View> Runner::plain_view() const {
  const Drawn& view = views_.front();
  const Mapping& mapping = view.mapping;
  if (!transform_.views.empty() || !view.rest.empty() || !view.plan.erasures.empty() ||
      view.plan.callback != nullptr || mapping.y.flip ||
      mapping.interpolation != Interpolation::kBilinear ||
      !has_size(transform_, {mapping.x.outputs, mapping.y.outputs})) {
    return std::nullopt;
  }
  return View{mapping.x.view, mapping.y.view, mapping.x.flip};
}

int64_t Runner::room_to_reduce() const {
  int64_t room = INT64_MAX;
  for (const Drawn& view : views_) {
    for (const AxisView& axis : {view.mapping.x.view, view.mapping.y.view}) {
      room = std::min(room, axis.length / axis.scaled_length);
    }
  }
  return room;
}

Rect Runner::locate(Orientation turn, int reduction) {
  int left = INT32_MAX;
  int top = INT32_MAX;
  int right = 0;
  int bottom = 0;
  for (Drawn& view : views_) {
    const Mapping& mapping = view.mapping;
    painter_.check({mapping.x.outputs, mapping.y.outputs});
    view.x.assign(mapping.x, mapping, {static_cast<int>(size_.width), turn.mirror_x, reduction});
    view.y.assign(mapping.y, mapping, {static_cast<int>(size_.height), turn.mirror_y, reduction});
    left = std::min(left, view.x.begin);
    top = std::min(top, view.y.begin);
    right = std::max(right, view.x.begin + view.x.length);
    bottom = std::max(bottom, view.y.begin + view.y.length);
  }
  return region_ = {left, top, right - left, bottom - top};
}

void Runner::run(PixelRows source, const BatchRow& row) {
  for (size_t i = 0; i < parts_.size(); ++i) parts_[i] = {row.of(layout_[i]), layout_[i].bytes};
  std::span<const std::span<std::byte>> parts = parts_;
  for (Drawn& view : views_) {
    painter_.filter(source.from(view.x.begin - region_.x, view.y.begin - region_.y), view.x,
                    view.y);
    painter_.apply(view.rest);
    const size_t count = std::max<size_t>(view.transform->call_bytes.size(), 1);
    finish(view, parts.first(count));
    parts = parts.subspan(count);
  }
}

void Runner::finish(Drawn& view, std::span<const std::span<std::byte>> parts) {
  const Transform& transform = *view.transform;
  const auto size = [this] { return Extent{painter_.image().width, painter_.image().height}; };
  while (view.plan.callback != nullptr) {
    if (!hand_over(view.plan, parts)) return;
    view.next_step = view.plan.draw(transform.steps, view.next_step, size(), view.seed);
    painter_.apply(view.plan.ops);
  }
  if (!transform.call_bytes.empty()) {
    fail(ErrorKind::kUsage, "call_bytes is set, but no call filled the row");
  }
  if (!has_size(transform, size())) {
    fail(ErrorKind::kInvalidData,
         "the transform makes {} x {} pixels of it, but the batch holds {} x {}; crop or resize "
         "to one size",
         size().width, size().height, transform.width, transform.height);
  }
  write(view.plan, transform, parts.front().data());
}

bool Runner::hand_over(const Plan& plan, std::span<const std::span<std::byte>> parts) {
  Transform format = plan.callback->format;
  format.width = painter_.image().width;
  format.height = painter_.image().height;
  auto* memory = reinterpret_cast<std::byte*>(
      handed_.reset(ceil_div(format.image_bytes(), sizeof(Pixel)), 1).data);
  write(plan, format, memory);
  bool resumed = false;
  plan.callback->function({format,
                           {memory, format.image_bytes()},
                           plan.callback_seed,
                           parts,
                           [&](const uint8_t* rgb, Size size) {
                             painter_.assign(rgb, size);
                             resumed = true;
                           }});
  return resumed;
}

void Runner::write(const Plan& plan, const Transform& format, std::byte* output) const {
  store_image(format, painter_.image().rows(), output);
  for (const Erasure& erasure : plan.erasures) write_erasure(erasure, format, output);
}

}  // namespace headrace::image::steps
