#include "tensor/load.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <set>

#include "base/buffer.h"
#include "base/error.h"
#include "bindings.h"
#include "tensor/verifier.h"

// headrace/_load.py describes the Python objects that stand for C++ interfaces here.
namespace headrace::python {
namespace {

using namespace nb::literals;
using TargetTuple = std::tuple<std::string, Shape, Shape, std::optional<uintptr_t>, Shape, bool>;
using GroupTuple = std::tuple<std::string, int, int, double>;

class PythonTileSink final : public TileSink {
 public:
  explicit PythonTileSink(nb::handle sink)
      : sink_(sink),
        gathers_(!sink.is_none() && nb::cast<bool>(sink.attr("gathers"))),
        threads_(sink.is_none() ? 1 : nb::cast<int>(sink.attr("threads"))) {}

  std::shared_ptr<std::byte> allocate(uint64_t size) override {
    const GilAcquire gil;
    // Python hears of a buffer that was let go only here, since a deleter must not fail.
    for (const uintptr_t unused : std::exchange(unused_, {})) sink_.attr("free")(unused);
    const auto address = nb::cast<uintptr_t>(sink_.attr("allocate")(size));
    buffers_.insert(address);
    return {std::bit_cast<std::byte*>(address), [this](std::byte* data) {
              buffers_.erase(unused_.emplace_back(std::bit_cast<uintptr_t>(data)));
            }};
  }

  void commit(std::span<const Tile> tiles) override {
    const GilAcquire gil;
    nb::list runs;
    nb::list boxes;
    for (const Tile& tile : tiles) {
      const auto address = std::bit_cast<uintptr_t>(tile.data);
      const uintptr_t buffer = *std::prev(buffers_.upper_bound(address));
      if (tile.flat) {
        runs.append(nb::make_tuple(tile.target, buffer, address - buffer, tile.box.origin[0],
                                   tile.box.shape[0]));
      } else {
        boxes.append(
            nb::make_tuple(tile.target, buffer, address - buffer, tile.box.origin, tile.box.shape));
      }
    }
    sink_.attr("commit")(runs, boxes);
  }

  bool gathers() const override { return gathers_; }
  int threads() const override { return threads_; }

 private:
  nb::handle sink_;
  const bool gathers_;
  const int threads_;
  std::set<uintptr_t> buffers_;
  std::vector<uintptr_t> unused_;
};

class PythonCluster final : public Cluster {
 public:
  explicit PythonCluster(nb::handle cluster)
      : cluster_(cluster),
        rank_(nb::cast<int>(cluster.attr("rank"))),
        hosts_(nb::cast<std::vector<int>>(cluster.attr("hosts"))) {}

  int rank() const override { return rank_; }
  std::vector<int> hosts() const override { return hosts_; }

  void all_gather(Bytes mine, MutableBytes all) override {
    const GilAcquire gil;
    call("all_gather", view_of(mine), view_of(all));
  }

  void all_to_all(Bytes send, const std::vector<uint64_t>& send_sizes, MutableBytes receive,
                  const std::vector<uint64_t>& receive_sizes) override {
    const GilAcquire gil;
    call("all_to_all", view_of(send), send_sizes, view_of(receive), receive_sizes);
  }

 private:
  /// Writable either way, since torch has no read-only tensors.
  static nb::object view_of(Bytes bytes) {
    return nb::steal(PyMemoryView_FromMemory(const_cast<char*>(text_of(bytes).data()),
                                             std::ssize(bytes), PyBUF_WRITE));
  }

  /// Drops the traceback of a failure, whose frames would outlive the memory that they view.
  template <typename... Args>
  void call(const char* name, const Args&... args) {
    try {
      cluster_.attr(name)(args...);
    } catch (const nb::python_error& error) {
      fail(ErrorKind::kUnavailable,
           "the exchange between hosts failed, so a rank may have died: {}",
           nb::str(error.value()).c_str());
    }
  }

  nb::handle cluster_;
  int rank_;
  std::vector<int> hosts_;
};

/// The ranks with which this one loads.
struct LoadGroup {
  LoadGroup(const std::optional<GroupTuple>& host, nb::handle hosts) {
    if (host) group = std::make_from_tuple<HostGroup>(*host);
    if (!hosts.is_none()) cluster = std::make_unique<PythonCluster>(hosts);
  }

  std::optional<HostGroup> group;
  std::unique_ptr<Cluster> cluster;
};

/// What several loads of one checkpoint share.
struct LoadSeries {
  std::stop_source stop;
  std::optional<Verifier> verifier;
};

void expect_files(LoadSeries& series, const Checkpoint& checkpoint,
                  const std::set<std::string>& tensors) {
  run_interruptibly([&](std::stop_token stop) {
    series.verifier.emplace(checkpoint).ask_store_about(tensors, {std::move(stop)});
  });
}

void check_files(LoadSeries& series) {
  run_interruptibly([&](std::stop_token stop) {
    if (series.verifier) series.verifier->check_all({std::move(stop)});
  });
}

nb::typed<nb::dict, nb::str, int> load_into_addresses(const Checkpoint& checkpoint,
                                                      const std::vector<TargetTuple>& tuples,
                                                      const LoadOptions& options,
                                                      const std::optional<GroupTuple>& host,
                                                      nb::handle cluster, nb::handle tiles,
                                                      LoadSeries* series) {
  std::vector<TensorTarget> targets;
  targets.reserve(tuples.size());
  for (const auto& [name, origin, shape, address, strides, flat] : tuples) {
    targets.push_back({name,
                       {origin, shape},
                       std::bit_cast<std::byte*>(address.value_or(0)),
                       strides,
                       !address,
                       flat});
  }
  const LoadGroup load_group(host, cluster);
  PythonTileSink sink(tiles);
  const LoadServices services{tiles.is_none() ? nullptr : &sink, load_group.cluster.get(),
                              series != nullptr && series->verifier ? &*series->verifier : nullptr};
  LoadStats stats;
  run_interruptibly([&](const std::stop_token& interrupt) {
    std::stop_source stop = series != nullptr ? series->stop : std::stop_source();
    const std::stop_callback forward(interrupt, [&] { stop.request_stop(); });
    stats =
        load_tensors(checkpoint, targets, options, load_group.group, {stop.get_token()}, services);
  });
  nb::dict counts;
  counts["bytes_needed"] = stats.bytes_needed;
  counts["bytes_read"] = stats.bytes_read;
  counts["num_reads"] = stats.num_reads;
  counts["bytes_exchanged"] = stats.bytes_exchanged;
  counts["peak_bytes_in_flight"] = stats.peak_bytes_in_flight;
  counts["retries"] = stats.retries;
  return counts;
}

void abandon(const std::string& cause, const std::optional<GroupTuple>& host, nb::handle cluster) {
  const LoadGroup load_group(host, cluster);
  run_interruptibly([&](std::stop_token stop) {
    abandon_load(cause, load_group.group, {std::move(stop)}, load_group.cluster.get());
  });
}

nb::ndarray<nb::numpy, uint8_t, nb::ndim<1>> allocate_bytes(size_t size) {
  auto* buffer = new Buffer(size);
  const nb::capsule owner(buffer, [](void* owned) noexcept { delete static_cast<Buffer*>(owned); });
  return {buffer->data(), {size}, owner};
}

}  // namespace

void bind_load(nb::module_& module) {
  nb::class_<LoadOptions>(module, "LoadOptions")
      .def(nb::init<>())
      .def_rw("over_read_limit", &LoadOptions::over_read_limit)
      .def_rw("read_size", &LoadOptions::read_size)
      .def_rw("requests_in_flight", &LoadOptions::requests_in_flight)
      .def_rw("memory_budget", &LoadOptions::memory_budget)
      .def_rw("progress", &LoadOptions::progress, nb::arg().none())
      .def_rw("verify", &LoadOptions::verify);
  nb::class_<LoadSeries>(module, "LoadSeries", "What several loads of one checkpoint share.")
      .def(nb::init<>())
      .def("expect_files", expect_files, "checkpoint"_a, "tensors"_a, nb::keep_alive<1, 2>(),
           "Has the loads compute the CRCs of the files that these tensors fill.")
      .def("check_files", check_files)
      .def("stop", [](LoadSeries& series) { series.stop.request_stop(); });
  module.def("load_tensors", load_into_addresses, "checkpoint"_a, "targets"_a, "options"_a,
             "host"_a.none(), "cluster"_a.none(), "tiles"_a.none(), "series"_a.none() = nb::none());
  module.def("abandon_load", abandon, "cause"_a, "host"_a.none(), "cluster"_a.none());
  module.def("allocate", allocate_bytes, "size"_a,
             "Uninitialised bytes, aligned to 64 and on huge pages if there are many.");
}

}  // namespace headrace::python
