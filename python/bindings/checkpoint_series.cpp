#include "tensor/checkpoint_series.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace headrace::python {

void bind_checkpoint_series(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<CheckpointSeries>(module, "CheckpointSeries", "See tensor/checkpoint_series.h.")
      .def(
          "__init__",
          [](CheckpointSeries* self, const std::string& url, const StorageOptions& storage_options,
             std::optional<int64_t> keep) {
            new (self) CheckpointSeries(open_location(url, storage_options), keep);
          },
          "url"_a, "storage_options"_a, "keep"_a.none())
      .def(
          "url_of",
          [](const CheckpointSeries& self, int64_t step) { return self.folder_of(step).url(); },
          "step"_a)
      .def(
          "steps",
          [](CheckpointSeries& self) {
            std::vector<int64_t> steps;
            run_interruptibly([&](std::stop_token stop) { steps = self.steps({std::move(stop)}); });
            return steps;
          })
      .def(
          "latest",
          [](CheckpointSeries& self) {
            std::optional<int64_t> step;
            run_interruptibly([&](std::stop_token stop) { step = self.latest({std::move(stop)}); });
            return step;
          })
      .def(
          "begin",
          [](CheckpointSeries& self, int64_t step, bool overwrite, bool sync, bool verify) {
            SaveOptions options{.overwrite = overwrite, .sync = sync, .verify = verify};
            run_interruptibly([&](std::stop_token stop) {
              options = self.begin(step, options, {std::move(stop)});
            });
            return std::pair(options.save_id, options.overwrite);
          },
          "step"_a, "overwrite"_a, "sync"_a, "verify"_a,
          "The id of the save, and whether it replaces a checkpoint.")
      .def(
          "finish",
          [](CheckpointSeries& self, int64_t step) {
            run_interruptibly([&](std::stop_token stop) { self.finish(step, {std::move(stop)}); });
          },
          "step"_a);
}

}  // namespace headrace::python
