#include "image.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <mutex>
#include <thread>

#include "base/cpu_quota.h"
#include "base/error.h"
#include "base/per_process.h"
#include "base/units.h"
#include "image/bulk.h"
#include "image/loader.h"
#include "image_cell.h"

namespace headrace::python {
namespace {

using namespace image;
using namespace nb::literals;

/// Lets Python threads share a loader. Its own threads may need the GIL, so no call holds that.
class SharedLoader {
 public:
  SharedLoader(std::vector<std::shared_ptr<const Dataset>> datasets, LoaderOptions options)
      : field_count(datasets.empty() ? 0 : datasets.front()->field_names().size()),
        image_bytes(options.transform.image_bytes()),
        loader_(std::move(datasets), std::move(options)) {}
  ~SharedLoader() { with(&Loader::stop); }

  template <typename Body>
  std::invoke_result_t<Body, Loader&> with(Body body) {
    if (generation_ != fork_generation()) {
      generation_ = fork_generation();
      new (&mutex_) std::mutex;  // A thread of the parent may have held it.
      holder_ = std::thread::id();
    }
    // A signal's handler may run inside `allocate`, and save the state from there.
    if (holder_ == std::this_thread::get_id()) {
      if (std::is_invocable_v<Body, const Loader&>) return std::invoke(body, loader_);
      fail(ErrorKind::kUsage, "the loader is making a batch; a signal's handler may only read it");
    }
    const GilRelease release;
    const std::lock_guard lock(mutex_);
    const Holding holding(holder_);
    return std::invoke(body, loader_);
  }

  const size_t field_count;
  const size_t image_bytes;

 private:
  struct Holding {
    explicit Holding(std::atomic<std::thread::id>& slot) : holder(slot) {
      holder = std::this_thread::get_id();
    }
    ~Holding() { holder = std::thread::id(); }

    std::atomic<std::thread::id>& holder;
  };

  uint64_t generation_ = fork_generation();
  std::mutex mutex_;
  std::atomic<std::thread::id> holder_;
  Loader loader_;
};

template <typename T>
using Flat = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

/// The deleter of a batch's memory that a Python array holds.
struct LentArray {
  void operator()(std::byte* /*data*/) {
    const GilAcquire gil;
    array.reset();
  }

  nb::object array;
};

/// `allocate` gives what the batch will hand back as its images, and the same bytes as a NumPy
/// array. It must outlive the result.
auto lending_from(nb::handle allocate) {
  return [allocate](size_t bytes) {
    const GilAcquire gil;
    const nb::object lent = allocate(bytes);
    nb::object array = lent[0];
    const auto flat = nb::cast<Flat<uint8_t>>(lent[1], false);
    if (flat.size() < bytes) fail(ErrorKind::kUsage, "allocate gave fewer than {} bytes", bytes);
    return std::shared_ptr<std::byte>(reinterpret_cast<std::byte*>(flat.data()),
                                      LentArray{std::move(array)});
  };
}

nb::list columns_of(const std::vector<Fields>& rows, size_t field_count) {
  nb::list columns;
  for (size_t field = 0; field < field_count; ++field) {
    nb::list column;
    for (const Fields& row : rows) column.append(to_python(row.at(field)));
    columns.append(column);
  }
  return columns;
}

/// The images' bytes, the labels' words, indices, valid, replaced, and a list for each field.
using BatchArrays = std::tuple<nb::object, Vector<int64_t>, Vector<int64_t>, Vector<uint8_t>,
                               Vector<uint8_t>, nb::list>;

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
  const std::shared_ptr<std::byte> memory = std::move(batch->images);
  const auto* lent = std::get_deleter<LentArray>(memory);
  const nb::object images = lent != nullptr
                                ? lent->array
                                : nb::cast(to_numpy(reinterpret_cast<uint8_t*>(memory.get()),
                                                    batch->size() * shared.image_bytes, memory));
  const nb::list fields = columns_of(std::exchange(batch->fields, {}), shared.field_count);
  const auto rows = std::make_shared<Batch>(std::move(*batch));
  const auto column = [&](auto& values) { return to_numpy(values.data(), values.size(), rows); };
  return BatchArrays{images,
                     column(rows->labels),
                     column(rows->indices),
                     column(rows->valid),
                     column(rows->replaced),
                     fields};
}

Vector<uint8_t> decode(std::vector<std::string_view> images, const Transform& transform,
                       bool first_only, uint64_t seed, uint64_t epoch,
                       const std::optional<std::vector<uint64_t>>& indices, int threads) {
  std::vector<uint64_t> seeds(indices ? indices->size() : images.size());
  for (size_t i = 0; i < seeds.size(); ++i) {
    seeds[i] = augmentation_seed(seed, epoch, indices ? (*indices)[i] : i);
  }
  if (first_only && !images.empty()) {
    images.resize(1);
    seeds.resize(1);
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
             int resize, std::vector<steps::Step> steps, std::vector<size_t> call_bytes,
             std::vector<Transform> views) {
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
                                 max_pixels,
                                 std::move(steps),
                                 std::move(call_bytes),
                                 std::move(views)};
            self->validate();
          },
          "random"_a, "height"_a, "width"_a, "mean"_a, "std"_a, "dtype"_a, "layout"_a,
          "exif_orientation"_a, "scaled_decode"_a, "max_pixels"_a, "scale"_a = Transform().scale,
          "ratio"_a = Transform().ratio, "flip"_a = Transform().flip,
          "resize"_a = Transform().resize, "steps"_a = nb::tuple(), "call_bytes"_a = nb::tuple(),
          "views"_a = nb::tuple())
      .def_prop_ro("image_bytes", &Transform::image_bytes)
      .def_prop_ro("offsets",
                   [](const Transform& self) {
                     std::vector<size_t> offsets;
                     for (const Part& part : self.parts()) offsets.push_back(part.offset);
                     return offsets;
                   })
      .def("crop", [](const Transform& self, int width, int height, uint64_t seed, uint64_t epoch,
                      uint64_t index) {
        const View view = choose_view(self, width, height, augmentation_seed(seed, epoch, index));
        return std::tuple(view.x.begin, view.y.begin, view.x.length, view.y.length, view.flip);
      });

  module.def(
      "decode_bytes",
      [](const std::vector<nb::bytes>& files, const Transform& transform, bool first_only,
         uint64_t seed, uint64_t epoch, const std::optional<std::vector<uint64_t>>& indices,
         int threads) {
        std::vector<std::string_view> images;
        images.reserve(files.size());
        for (const nb::bytes& file : files) images.emplace_back(file.c_str(), file.size());
        return decode(images, transform, first_only, seed, epoch, indices, threads);
      },
      "files"_a, "transform"_a, "first_only"_a, "seed"_a, "epoch"_a, "indices"_a.none(),
      "threads"_a);
  module.def(
      "decode_arrow",
      [](nb::handle column, const Transform& transform, bool first_only, uint64_t seed,
         uint64_t epoch, const std::optional<std::vector<uint64_t>>& indices, int threads) {
        return decode(import_arrow(column).images(), transform, first_only, seed, epoch, indices,
                      threads);
      },
      "column"_a, "transform"_a, "first_only"_a, "seed"_a, "epoch"_a, "indices"_a.none(),
      "threads"_a);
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
  result["cache_hits"] = stats.cache_hits;
  result["cache_misses"] = stats.cache_misses;
  result["decode_seconds"] = stats.decode_seconds;
  result["fetch_wait_seconds"] = stats.fetch_wait_seconds;
  result["consumer_wait_seconds"] = stats.consumer_wait_seconds;
  result["batch_wait_seconds"] = stats.batch_wait_seconds;
  result["bottleneck"] = stats.bottleneck();
  return result;
}

template <typename T>
std::vector<T> copy_of(const std::optional<Flat<const T>>& array) {
  return array ? std::vector<T>(array->data(), array->data() + array->size()) : std::vector<T>();
}

void bind_state(nb::module_& module) {
  using Stages = std::vector<std::pair<int, uint64_t>>;
  nb::class_<LoaderState>(module, "LoaderState")
      .def(
          "__init__",
          [](LoaderState* self, uint64_t fingerprint, uint64_t seed, bool shuffle, uint64_t epoch,
             uint64_t position, int world_size, std::optional<uint64_t> shuffle_window,
             const Stages& earlier, uint64_t sampling, uint64_t sampler_order) {
            new (self) LoaderState{fingerprint, seed,           shuffle, epoch,    position,
                                   world_size,  shuffle_window, {},      sampling, sampler_order};
            for (const auto& [ranks, end] : earlier) self->earlier.push_back({ranks, end});
          },
          "fingerprint"_a, "seed"_a, "shuffle"_a, "epoch"_a, "position"_a, "world_size"_a,
          "shuffle_window"_a.none(), "earlier"_a = Stages(), "sampling"_a = 0,
          "sampler_order"_a = 0)
      .def_ro("fingerprint", &LoaderState::fingerprint)
      .def_ro("seed", &LoaderState::seed)
      .def_ro("shuffle", &LoaderState::shuffle)
      .def_ro("epoch", &LoaderState::epoch)
      .def_ro("position", &LoaderState::position)
      .def_ro("world_size", &LoaderState::world_size)
      .def_ro("shuffle_window", &LoaderState::shuffle_window)
      .def_ro("sampling", &LoaderState::sampling)
      .def_ro("sampler_order", &LoaderState::sampler_order)
      .def_prop_ro("earlier", [](const LoaderState& self) {
        Stages stages;
        for (const Stage& stage : self.earlier) stages.emplace_back(stage.world_size, stage.end);
        return stages;
      });
  module.attr("LOADER_STATE_VERSION") = LoaderState::kVersion;
}

void bind_loader(nb::module_& module) {
  module.def("cpu_quota", [] { return cpu_quota(); });
  nb::class_<SharedLoader>(module, "Loader")
      .def(
          "__init__",
          [](SharedLoader* self, const std::vector<DatasetHandle>& handles, nb::handle allocate,
             int batch_size, const Transform& transform, bool shuffle, uint64_t seed, int rank,
             int world_size, bool drop_last, int threads, bool replace, uint64_t max_errors,
             uint64_t memory_budget, int max_in_flight, std::optional<uint64_t> shuffle_window,
             const std::optional<Flat<const double>>& weights, int repeats, int sampler_ranks,
             const nb::bytes& cache, const std::optional<std::string>& cache_size) {
            std::vector<std::shared_ptr<const Dataset>> datasets;
            datasets.reserve(handles.size());
            for (const DatasetHandle& handle : handles) datasets.push_back(handle.dataset);
            LoaderOptions options{batch_size,
                                  transform,
                                  shuffle,
                                  seed,
                                  rank,
                                  world_size,
                                  drop_last,
                                  threads,
                                  replace ? OnError::kReplace : OnError::kRaise,
                                  max_errors,
                                  memory_budget,
                                  max_in_flight,
                                  shuffle_window,
                                  copy_of(weights),
                                  repeats,
                                  sampler_ranks,
                                  std::string(cache.c_str(), cache.size())};
            if (cache_size) {
              options.cache_size =
                  with_context("cache_size", [&] { return parse_bytes(*cache_size); });
            }
            if (!allocate.is_none()) options.allocate = lending_from(allocate);
            const GilRelease release;
            new (self) SharedLoader(std::move(datasets), std::move(options));
          },
          "datasets"_a, "allocate"_a.none(), "batch_size"_a, "transform"_a, "shuffle"_a, "seed"_a,
          "rank"_a, "world_size"_a, "drop_last"_a, "threads"_a, "replace"_a, "max_errors"_a,
          "memory_budget"_a, "max_in_flight"_a, "shuffle_window"_a.none(), "weights"_a.none(),
          "repeats"_a, "sampler_ranks"_a, "cache"_a, "cache_size"_a.none(), nb::keep_alive<1, 3>())
      .def("leave_epoch", [](SharedLoader& self) { return self.with(&Loader::leave_epoch); })
      .def(
          "start_epoch",
          [](SharedLoader& self, const std::optional<Flat<const int64_t>>& indices) {
            self.with([&](Loader& loader) { loader.start_epoch(copy_of(indices)); });
          },
          "sampler_indices"_a.none())
      .def("set_epoch",
           [](SharedLoader& self, uint64_t epoch) {
             self.with([&](Loader& loader) { loader.set_epoch(epoch); });
           })
      .def("next", &next_batch)
      .def("stop", [](SharedLoader& self) { self.with(&Loader::stop); })
      .def(
          "steps_per_epoch",
          [](SharedLoader& self, std::optional<uint64_t> length) {
            return self.with([&](const Loader& loader) { return loader.steps_per_epoch(length); });
          },
          "sampler_length"_a.none())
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
  bind_image_steps(module);
  bind_transform(module);
  bind_state(module);
  bind_loader(module);
}

}  // namespace headrace::python
