#pragma once

#include "image/codecs/exif.h"
#include "image/steps/painter.h"

namespace headrace::image::steps {

/// Takes one image after another through the views of a transform: `draw`, then `locate`, then,
/// once that region is decoded, `run`. Each view starts by resizing straight from the decoded
/// pixels, so only what some view shows need be decoded. It serves one thread.
class Runner {
 public:
  /// `transform` must outlive it.
  explicit Runner(const Transform& transform);

  /// Makes the random choices for an upright image of this size.
  void draw(Extent size, uint64_t seed);
  /// The view, if the choices come to no more than the fused kernel of resize/ does.
  std::optional<View> plain_view() const;
  /// How many times smaller the image could be without any view having to enlarge it.
  int64_t room_to_reduce() const;
  /// The pixels that are needed, at 1 / `reduction`. They are counted as stored, except that the
  /// axes are those of the upright image.
  Rect locate(Orientation turn, int reduction);
  /// `source` starts at the corner of what `locate` gave.
  void run(PixelRows source, const BatchRow& row);

 private:
  struct Drawn {
    const Transform* transform = nullptr;
    uint64_t seed = 0;
    Plan plan;
    size_t next_step = 0;
    Mapping mapping;
    std::span<const Op> rest;  ///< The ops after those in `mapping`.
    Weights x;
    Weights y;
  };

  void finish(Drawn& view, std::span<const std::span<std::byte>> parts);
  /// Whether the function wants the steps to go on.
  bool hand_over(const Plan& plan, std::span<const std::span<std::byte>> parts);
  void write(const Plan& plan, const Transform& format, std::byte* output) const;

  const Transform& transform_;
  const std::vector<Part> layout_;
  std::vector<Drawn> views_;
  Extent size_;
  Rect region_;
  Painter painter_;
  std::vector<std::span<std::byte>> parts_;
  Canvas handed_;
};

}  // namespace headrace::image::steps
