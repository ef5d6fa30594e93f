#include "image.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <mutex>

#include "base/per_process.h"
#include "image/bulk.h"
#include "image/loader.h"

namespace headrace::python {
namespace {

using namespace image;
using namespace nb::literals;

/// Lets Python threads share a loader. Its own threads may need the GIL, so no call holds that.
class SharedLoader {
 public:
  SharedLoader(const DatasetHandle& dataset, const LoaderOptions& options)
      : loader_(dataset.dataset, options) {}
  ~SharedLoader() { with(&Loader::stop); }

  template <typename Body>
  std::invoke_result_t<Body, Loader&> with(Body body) {
    if (generation_ != fork_generation()) {
      generation_ = fork_generation();
      new (&mutex_) std::mutex;  // A thread of the parent may have held it.
    }
    const GilRelease release;
    const std::lock_guard lock(mutex_);
    return std::invoke(body, loader_);
  }

 private:
  uint64_t generation_ = fork_generation();
  std::mutex mutex_;
  Loader loader_;
};

using BatchArrays =
    std::tuple<Vector<uint8_t>, Vector<int64_t>, Vector<int64_t>, Vector<uint8_t>, Vector<uint8_t>>;

std::optional<BatchArrays> next_batch(SharedLoader& shared) {
  constexpr double kSignalPollSeconds = 0.05;
  std::optional<Batch> batch;
  while (!shared.with([&](Loader& loader) {
    const bool ready = loader.wait(kSignalPollSeconds);
    if (ready) batch = loader.next();
    return ready;
  })) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
  if (!batch) return std::nullopt;
  // Keeping the labels must not keep the images.
  const std::shared_ptr<Buffer> images = std::move(batch->images);
  const auto rows = std::make_shared<Batch>(std::move(*batch));
  const auto column = [&](auto& values) { return to_numpy(values.data(), values.size(), rows); };
  return BatchArrays{to_numpy(images, images->size()), column(rows->labels), column(rows->indices),
                     column(rows->valid), column(rows->replaced)};
}

Vector<uint8_t> decode(const std::vector<std::string_view>& images, const Transform& transform,
                       uint64_t seed, uint64_t epoch,
                       const std::optional<std::vector<uint64_t>>& indices, int threads) {
  std::vector<uint64_t> seeds(indices ? indices->size() : images.size());
  for (size_t i = 0; i < seeds.size(); ++i) {
    seeds[i] = augmentation_seed(seed, epoch, indices ? (*indices)[i] : i);
  }
  std::shared_ptr<Buffer> output;
  run_interruptibly([&](const std::stop_token& stop) {
    output = decode_all(images, seeds, transform, threads, stop);
  });
  return to_numpy(output, images.size() * transform.image_bytes());
}

void bind_transform(nb::module_& module) {
  using Pair = std::array<double, 2>;
  using Triple = std::array<double, 3>;
  nb::class_<Transform>(module, "Transform")
      .def(
          "__init__",
          [](Transform* self, bool random, int height, int width, Triple mean, Triple std,
             std::string_view dtype, std::string_view layout, bool exif_orientation,
             bool scaled_decode, uint64_t max_pixels, Pair scale, Pair ratio, double flip,
             int resize) {
            new (self) Transform{random ? Crop::kRandomResized : Crop::kCenter,
                                 height,
                                 width,
                                 scale,
                                 ratio,
                                 flip,
                                 resize,
                                 mean,
                                 std,
                                 parse_pixel_type(dtype),
                                 parse_layout(layout),
                                 exif_orientation,
                                 scaled_decode,
                                 max_pixels};
            self->validate();
          },
          "random"_a, "height"_a, "width"_a, "mean"_a, "std"_a, "dtype"_a, "layout"_a,
          "exif_orientation"_a, "scaled_decode"_a, "max_pixels"_a, "scale"_a = Transform().scale,
          "ratio"_a = Transform().ratio, "flip"_a = Transform().flip,
          "resize"_a = Transform().resize)
      .def_prop_ro("image_bytes", &Transform::image_bytes)
      .def("crop", [](const Transform& self, int width, int height, uint64_t seed, uint64_t epoch,
                      uint64_t index) {
        const View view = choose_view(self, width, height, augmentation_seed(seed, epoch, index));
        return std::tuple(view.x.begin, view.y.begin, view.x.length, view.y.length, view.flip);
      });

  module.def(
      "decode_bytes",
      [](const std::vector<nb::bytes>& files, const Transform& transform, uint64_t seed,
         uint64_t epoch, const std::optional<std::vector<uint64_t>>& indices, int threads) {
        std::vector<std::string_view> images;
        images.reserve(files.size());
        for (const nb::bytes& file : files) images.emplace_back(file.c_str(), file.size());
        return decode(images, transform, seed, epoch, indices, threads);
      },
      "files"_a, "transform"_a, "seed"_a, "epoch"_a, "indices"_a.none(), "threads"_a);
  module.def(
      "decode_arrow",
      [](nb::handle column, const Transform& transform, uint64_t seed, uint64_t epoch,
         const std::optional<std::vector<uint64_t>>& indices, int threads) {
        return decode(import_arrow(column).images(), transform, seed, epoch, indices, threads);
      },
      "column"_a, "transform"_a, "seed"_a, "epoch"_a, "indices"_a.none(), "threads"_a);
}

nb::dict describe(const LoaderStats& stats) {
  nb::dict result;
  result["batches"] = stats.batches;
  result["samples"] = stats.samples;
  result["replaced"] = stats.replaced;
  result["bytes_read"] = stats.bytes_read;
  result["requests"] = stats.requests;
  result["retries"] = stats.retries;
  result["hedges"] = stats.hedges;
  result["peak_in_flight"] = stats.peak_in_flight;
  result["decode_seconds"] = stats.decode_seconds;
  result["fetch_wait_seconds"] = stats.fetch_wait_seconds;
  result["consumer_wait_seconds"] = stats.consumer_wait_seconds;
  result["batch_wait_seconds"] = stats.batch_wait_seconds;
  result["bottleneck"] = stats.bottleneck();
  return result;
}

void bind_loader(nb::module_& module) {
  nb::class_<LoaderState>(module, "LoaderState")
      .def(nb::init<uint64_t, uint64_t, bool, uint64_t, uint64_t, int, uint64_t>(), "fingerprint"_a,
           "seed"_a, "shuffle"_a, "epoch"_a, "position"_a, "world_size"_a, "shuffle_window"_a)
      .def_ro("fingerprint", &LoaderState::fingerprint)
      .def_ro("seed", &LoaderState::seed)
      .def_ro("shuffle", &LoaderState::shuffle)
      .def_rw("epoch", &LoaderState::epoch)
      .def_rw("position", &LoaderState::position)
      .def_ro("world_size", &LoaderState::world_size)
      .def_ro("shuffle_window", &LoaderState::shuffle_window);
  module.attr("LOADER_STATE_VERSION") = LoaderState::kVersion;

  nb::class_<SharedLoader>(module, "Loader")
      .def(
          "__init__",
          [](SharedLoader* self, const DatasetHandle& dataset, int batch_size,
             const Transform& transform, bool shuffle, uint64_t seed, int rank, int world_size,
             bool drop_last, int threads, bool replace, uint64_t max_errors, uint64_t memory_budget,
             int max_in_flight, uint64_t shuffle_window) {
            new (self) SharedLoader(
                dataset, {batch_size, transform, shuffle, seed, rank, world_size, drop_last,
                          threads, replace ? OnError::kReplace : OnError::kRaise, max_errors,
                          memory_budget, max_in_flight, shuffle_window});
          },
          "dataset"_a, "batch_size"_a, "transform"_a, "shuffle"_a, "seed"_a, "rank"_a,
          "world_size"_a, "drop_last"_a, "threads"_a, "replace"_a, "max_errors"_a,
          "memory_budget"_a, "max_in_flight"_a, "shuffle_window"_a)
      .def("start_epoch", [](SharedLoader& self) { self.with(&Loader::start_epoch); })
      .def("next", &next_batch)
      .def("stop", [](SharedLoader& self) { self.with(&Loader::stop); })
      .def("steps_per_epoch",
           [](SharedLoader& self) { return self.with(&Loader::steps_per_epoch); })
      .def("state", [](SharedLoader& self) { return self.with(&Loader::state); })
      .def("restore",
           [](SharedLoader& self, const LoaderState& state) {
             self.with([&](Loader& loader) { loader.restore(state); });
           })
      .def("stats", [](SharedLoader& self) { return describe(self.with(&Loader::stats)); })
      .def("errors", [](SharedLoader& self) {
        std::vector<nb::bytes> messages;
        for (const std::string& message : self.with(&Loader::errors)) {
          messages.emplace_back(message.data(), message.size());
        }
        return messages;
      });
}

}  // namespace

void bind_image(nb::module_& module) {
  bind_image_arrow(module);
  bind_image_dataset(module);
  bind_transform(module);
  bind_loader(module);
}

}  // namespace headrace::python
