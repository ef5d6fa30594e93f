#include "tensor/save.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "base/progress_bar.h"
#include "base/units.h"
#include "bindings.h"
#include "store/operations.h"
#include "tensor/dcp_commit.h"
#include "tensor/formats/torch_types.h"
#include "tensor/model_folder.h"
#include "url_text.h"

namespace headrace::python {
namespace {

using namespace nb::literals;

/// Tensors as Python describes them, in torch's terms. Python keeps their memory alive.
struct Sources {
  std::vector<TensorSource> tensors;
  Staging staging;

  void add(const std::string& name, const std::string& torch_dtype, const Shape& torch_shape,
           uintptr_t address) {
    const std::optional<DType> dtype = dtype_from_torch_name(torch_dtype);
    if (!dtype || (dtype == DType::kF4 && torch_shape.empty())) {
      fail(ErrorKind::kUsage, "tensor '{}' of {} {} cannot be saved in this format", name,
           torch_dtype, format_shape(torch_shape));
    }
    const Shape shape = from_torch_counts(*dtype, torch_shape);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    auto* const data = reinterpret_cast<std::byte*>(address);
    tensors.push_back({name, *dtype, shape, Box::whole(shape), data});
    dtypes_[name] = *dtype;
  }

  void stage_through(const nb::callable& fill, uintptr_t address, size_t size) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    staging.memory = {reinterpret_cast<std::byte*>(address), size};
    staging.any_order = true;
    staging.fill = [this, fill](std::span<const TensorTarget> targets) {
      const GilAcquire acquire;
      nb::list pieces;
      for (const TensorTarget& target : targets) {
        const DType dtype = dtypes_.at(target.name);
        const nb::object memory =
            nb::steal(PyMemoryView_FromMemory(reinterpret_cast<char*>(target.data),
                                              byte_count(dtype, target.box.shape), PyBUF_WRITE));
        pieces.append(nb::make_tuple(target.name, to_torch_counts(dtype, target.box.origin),
                                     to_torch_counts(dtype, target.box.shape), memory));
      }
      fill(pieces);
    };
  }

 private:
  std::map<std::string, DType> dtypes_;
};

std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

using Extents = std::vector<std::pair<uint64_t, uint64_t>>;

Extents pairs_of(const std::vector<Extent>& extents) {
  Extents pairs;
  for (const auto& [offset, length] : extents) pairs.emplace_back(offset, length);
  return pairs;
}

/// Where and how to save.
class Destination {
 public:
  Destination(const std::string& url, const StorageOptions& storage_options, bool overwrite,
              bool sync, bool verify, std::optional<bool> progress, const std::string& save_id)
      : location_(open_location(url, storage_options)),
        progress_(progress),
        options_{.overwrite = overwrite, .sync = sync, .verify = verify, .save_id = save_id} {}

  const IoCounters& counters() const { return counters_; }

  void check_dcp() const {
    run([&](const IoContext& io) { check_dcp_destination(location_, options_, io); });
  }

  std::tuple<std::string, Extents, Extents> write_dcp(int rank,
                                                      const std::vector<nb::bytes>& archives,
                                                      const Sources& sources) const {
    std::vector<std::string_view> views;
    views.reserve(archives.size());
    for (const nb::bytes& archive : archives) views.push_back(view_of(archive));
    DcpDataFile file;
    write(sources, [&](const IoContext& io) {
      file = write_dcp_data(location_, rank, views, sources.tensors, sources.staging, options_, io);
    });
    return {file.name, pairs_of(file.archives), pairs_of(file.tensors)};
  }

  std::vector<std::string> publish(const nb::bytes& metadata,
                                   const std::vector<std::string>& files) const {
    const std::string_view bytes = view_of(metadata);
    std::vector<std::string> remaining;
    run([&](const IoContext& io) {
      remaining = publish_dcp(location_, bytes, files, options_, io);
    });
    return remaining;
  }

  void save_pickle(const nb::bytes& pickle, const Sources& storages) const {
    const std::string_view bytes = view_of(pickle);
    write(storages, [&](const IoContext& io) {
      save_torch_pickle(location_, bytes, storages.tensors, storages.staging, options_, io);
    });
  }

  void save_safetensors(const Sources& sources,
                        const std::map<std::string, std::string>& metadata) const {
    const State state{.tensors = sources.tensors, .metadata = metadata, .staging = sources.staging};
    write(sources, [&](const IoContext& io) {
      save_checkpoint(location_, Format::kSafetensors, state, options_, io);
    });
  }

  // The steps of tensor/model_folder.h. A plan crosses as plain data, for the other ranks.
  using Plan =
      std::pair<std::vector<std::tuple<std::string, std::vector<std::string>, uint64_t>>, bool>;

  Plan plan_model(const std::vector<std::pair<std::string, uint64_t>>& sizes,
                  const std::string& max_shard_size) const {
    const uint64_t limit =
        with_context("max_shard_size", [&] { return parse_bytes(max_shard_size); });
    std::vector<ModelTensor> tensors;
    tensors.reserve(sizes.size());
    for (const auto& [name, bytes] : sizes) tensors.push_back({name, bytes});
    ModelPlan planned;
    run([&](const IoContext& io) {
      planned = headrace::plan_model(location_, tensors, limit, options_, io);
    });
    Plan plan{{}, planned.replaces};
    for (const auto& [file, names, bytes] : planned.shards)
      plan.first.emplace_back(file, names, bytes);
    return plan;
  }

  void write_shard(const std::string& file, const Sources& sources,
                   const std::map<std::string, std::string>& metadata) const {
    const State state{.tensors = sources.tensors, .metadata = metadata, .staging = sources.staging};
    write(sources,
          [&](const IoContext& io) { write_model_shard(location_, file, state, options_, io); });
  }

  void discard_shards(const std::vector<std::string>& files) const {
    run([&](const IoContext& /*io*/) { discard_model_shards(location_, files); });
  }

  void publish_model(const Plan& plan) const {
    ModelPlan planned{.replaces = plan.second};
    for (const auto& [file, names, bytes] : plan.first)
      planned.shards.push_back({file, names, bytes});
    run([&](const IoContext& io) { headrace::publish_model(location_, planned, options_, io); });
  }

  void write_file(const std::string& name, const nb::bytes& content) const {
    const Bytes bytes = bytes_of(view_of(content));
    run([&](const IoContext& io) {
      write_bytes(*location_.store, location_.child(name).key, bytes,
                  {.sync = options_.sync, .verify = options_.verify}, io);
    });
  }

 private:
  /// As `run`, showing how much of `sources` has been written.
  void write(const Sources& sources, const std::function<void(const IoContext&)>& work) const {
    uint64_t total = 0;
    for (const TensorSource& source : sources.tensors)
      total += byte_count(source.dtype, source.shape);
    const uint64_t before = counters_.bytes_written;
    run([&](const IoContext& io) {
      const ProgressBar bar(progress_, "Saving " + location_.url(), total,
                            [&] { return counters_.bytes_written - before; });
      work(io);
    });
  }

  void run(const std::function<void(const IoContext&)>& work) const {
    run_interruptibly([&](std::stop_token stop) { work({std::move(stop), &counters_}); });
  }

  Location location_;
  std::optional<bool> progress_;
  SaveOptions options_;
  mutable IoCounters counters_;
};

}  // namespace

void bind_save(nb::module_& module) {
  nb::class_<Sources>(module, "Sources", "Row-major tensors to save. Address 0 means staged.")
      .def(nb::init())
      .def("add", &Sources::add, "name"_a, "dtype"_a, "shape"_a, "address"_a)
      .def("stage_through", &Sources::stage_through, "fill"_a, "address"_a, "size"_a);
  nb::class_<Destination>(module, "Destination")
      .def(nb::init<const UrlText&, const StorageOptions&, bool, bool, bool, std::optional<bool>,
                    const std::string&>(),
           "url"_a, "storage_options"_a, "overwrite"_a, "sync"_a, "verify"_a = true,
           "progress"_a.none() = false, "save_id"_a = "")
      .def_prop_ro("counters", &Destination::counters)
      .def("check_dcp", &Destination::check_dcp)
      .def("write_dcp", &Destination::write_dcp, "rank"_a, "archives"_a, "sources"_a)
      .def("publish_dcp", &Destination::publish, "metadata"_a, "files"_a)
      .def("plan_model", &Destination::plan_model, "sizes"_a, "max_shard_size"_a)
      .def("write_shard", &Destination::write_shard, "file"_a, "sources"_a, "metadata"_a)
      .def("discard_shards", &Destination::discard_shards, "files"_a)
      .def("publish_model", &Destination::publish_model, "plan"_a)
      .def("write_file", &Destination::write_file, "name"_a, "content"_a)
      .def("save_pickle", &Destination::save_pickle, "pickle"_a, "storages"_a)
      .def("save_safetensors", &Destination::save_safetensors, "sources"_a, "metadata"_a);
}

}  // namespace headrace::python
