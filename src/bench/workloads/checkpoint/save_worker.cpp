#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/buffer.h"
#include "base/error.h"
#include "base/file.h"
#include "base/parallel.h"
#include "bench/support/json.h"
#include "bench/workloads/checkpoint/state.h"
#include "bench/workloads/checkpoint/workers.h"
#include "bench/workloads/tensors/load_settings.h"
#include "store/operations.h"
#include "tensor/generated.h"
#include "tensor/save.h"
#include "tensor/strided_copy.h"

namespace headrace::bench {
namespace {

constexpr double kPollSeconds = 0.01;

/// Memory that the same user's other processes on this machine can read by opening `path`.
class ReadableMemory {
 public:
  explicit ReadableMemory(size_t size) : file_(memfd_create("headrace-state", MFD_CLOEXEC)) {
    if (!file_ || ftruncate(file_.get(), static_cast<off_t>(size)) != 0)
      fail_errno("memory", "allocate");
    void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
    if (data == MAP_FAILED) fail_errno("memory", "map");
    bytes_ = {static_cast<std::byte*>(data), size};
  }
  ReadableMemory(const ReadableMemory&) = delete;
  ReadableMemory& operator=(const ReadableMemory&) = delete;
  ~ReadableMemory() { munmap(bytes_.data(), bytes_.size()); }

  MutableBytes bytes() const { return bytes_; }
  std::string path() const { return fmt::format("/proc/{}/fd/{}", getpid(), file_.get()); }

 private:
  FileDescriptor file_;
  MutableBytes bytes_;
};

/// A box of a tensor, row-major in the memory of the first rank that holds it.
struct Shard {
  int rank = 0;
  Box box;
  uint64_t offset = 0;
};

/// Native ranks have no process group. For one file, rank 0 reads the shards out of the others'
/// memory; for DCP, they leave their receipts in the store.
class SaveWorker : public NativeWorker {
 public:
  explicit SaveWorker(const WorkerSetup& setup)
      : setup_(setup),
        settings_(settings_from<CheckpointSettings>(setup.params)),
        state_(TrainingState::of_case(settings_, settings_.measured.layout())),
        format_(state_.layout.strategy.format),
        options_{.memory_budget = settings_.load.options().memory_budget} {
    std::vector<uint64_t> ends(setup.world_size);
    for (const auto& [name, tensor] : state_.tensors) {
      std::vector<Shard>& shards = shards_[name];
      for (int rank = 0; rank < setup.world_size; ++rank) {
        const std::optional<Box> box = state_.box_of(tensor, rank);
        if (!box) continue;
        const uint64_t size = byte_count(tensor.dtype, box->shape);
        if (size > 0 && std::ranges::find(shards, *box, &Shard::box) == shards.end()) {
          shards.push_back({rank, *box, ends[rank]});
        }
        ends[rank] += size;
      }
    }
  }

  void prepare(const Json& message) override {
    location_ = open_location(message.at("url").get<std::string>(), setup_.storage_options);
    token_ = message.at("token");
    MutableBytes rest = memory_.emplace(state_.bytes_of_ranks(setup_.rank, 1)).bytes();
    for (const auto& [name, tensor] : state_.tensors) {
      const std::optional<Box> box = state_.box_of(tensor, setup_.rank);
      if (!box) continue;
      const uint64_t size = byte_count(tensor.dtype, box->shape);
      generate_shard(name, tensor.shape, *box, rest.first(size));
      rest = rest.subspan(size);
    }
    const std::string link = memory_link(setup_.rank);
    if (symlink(memory_->path().c_str(), link.c_str()) != 0) fail_errno(link, "create");
  }

  Json run() override {
    IoCounters counters;
    const IoContext io{setup_.stop, &counters};
    const bool in_background = settings_.async_save;
    Buffer copy;
    const double start = monotonic_seconds();
    if (in_background) {
      copy = Buffer(memory_->bytes().size());
      std::memcpy(copy.data(), memory_->bytes().data(), copy.size());
    }
    const double copied = monotonic_seconds();
    gather_seconds_ = 0;
    if (format_ == Format::kDcp) {
      save_part(in_background ? copy.data() : memory_->bytes().data(), io);
    } else if (setup_.rank == 0) {
      save_whole(io);
    }
    const double end = monotonic_seconds();
    Json report = report_of(counters);
    report["metrics"] = {{"transfer_seconds", end - copied - gather_seconds_},
                         {"blocked_seconds", (in_background ? copied : end) - start}};
    if (format_ != Format::kDcp) report["metrics"]["gather_seconds"] = gather_seconds_;
    return report;
  }

  Json verify() override { return Json::object(); }

  void release() override {
    peers_.clear();
    memory_.reset();
  }

 private:
  std::string memory_link(int rank) const {
    return fmt::format("{}/{}-{}", setup_.message.at("workdir").get<std::string>(), token_, rank);
  }

  std::string receipt_key(int rank) const {
    return location_.child(fmt::format("receipt-{}", rank)).key;
  }

  State without_tensors() const {
    if (setup_.rank != 0) return {};
    return {.values = {state_.values.begin(), state_.values.end()},
            .structure = structure_of(state_.paths)};
  }

  void save_part(const std::byte* memory, const IoContext& io) {
    State part = without_tensors();
    std::map<std::string, const Shard*> own;
    for (const auto& [name, tensor] : state_.tensors) {
      for (const Shard& shard : shards_[name]) {
        if (shard.rank != setup_.rank) continue;
        own[name] = &shard;
        part.tensors.push_back({name, tensor.dtype, tensor.shape, shard.box,
                                settings_.load.staged ? nullptr : memory + shard.offset});
      }
    }
    part.staging.any_order = true;
    part.staging.fill = [&](std::span<const TensorTarget> targets) {
      for (const TensorTarget& target : targets) {
        const Shard& shard = *own.at(target.name);
        const DType dtype = state_.tensors.at(target.name).dtype;
        const Shape strides = row_major_strides(shard.box.shape);
        const int64_t skipped = byte_distance(dtype, shard.box.origin, target.box.origin, strides);
        copy_elements(dtype, target.box.shape, memory + shard.offset + skipped, strides,
                      target.data, row_major_strides(target.box.shape));
      }
    };
    if (setup_.rank == 0) check_dcp_destination(location_, options_, io);
    std::vector receipts{write_dcp_part(location_, setup_.rank, part, options_, io)};
    Store& store = *location_.store;
    if (setup_.rank != 0) {
      write_bytes(store, receipt_key(setup_.rank), bytes_of(receipts[0]), {.sync = false}, io);
      return;
    }
    receipts.resize(setup_.world_size);
    parallel_for(setup_.world_size - 1, kReceiptsInFlight, [&](size_t i) {
      const std::string key = receipt_key(static_cast<int>(i) + 1);
      while (!store.stat(key, io)) sleep_for(kPollSeconds, io.stop);
      receipts[i + 1] = read_bytes(store, {key}, kGiB, io).bytes;
      store.remove(key, io);
    });
    commit_dcp(location_, receipts, part.structure, options_, io);
  }

  void save_whole(const IoContext& io) {
    State whole = without_tensors();
    for (const auto& [name, tensor] : state_.tensors) {
      const std::vector<Shard>& shards = shards_[name];
      const bool here = shards.size() == 1 && shards[0].rank == 0 && !settings_.load.staged;
      whole.tensors.push_back({name, tensor.dtype, tensor.shape, Box::whole(tensor.shape),
                               here ? memory_->bytes().data() + shards[0].offset : nullptr});
    }
    whole.staging.any_order = true;
    whole.staging.fill = [&](std::span<const TensorTarget> targets) {
      const double start = monotonic_seconds();
      for (const TensorTarget& target : targets) {
        for (const Shard& shard : shards_[target.name]) gather(shard, target);
      }
      gather_seconds_ += monotonic_seconds() - start;
    };
    save_checkpoint(location_, format_, whole, options_, io);
  }

  int memory_of(int rank) {
    FileDescriptor& file = peers_[rank];
    if (!file) file = FileDescriptor(open(memory_link(rank).c_str(), O_RDONLY | O_CLOEXEC));
    if (!file) {
      fail(ErrorKind::kUsage,
           "rank {} is on another machine, and the native arm gathers within "
           "one; use headrace-torch, or a sharded strategy",
           rank);
    }
    return file.get();
  }

  /// Copies what `target` needs of `shard`.
  void gather(Shard shard, TensorTarget target) {
    if (shard.box.shape.empty()) shard.box = target.box = Box::whole({1});
    const std::optional<Box> common = intersect(shard.box, target.box);
    if (!common) return;
    const int64_t element_bytes = bits_of(state_.tensors.at(target.name).dtype) / 8;
    if (shard.box.shape.size() > 2) {
      const auto inner = [](const Box& box) {
        return Box{{box.origin.begin() + 1, box.origin.end()},
                   {box.shape.begin() + 1, box.shape.end()}};
      };
      for (int64_t i = common->origin[0]; i < common->origin[0] + common->shape[0]; ++i) {
        const auto skipped = [&](const Box& box) {
          return (i - box.origin[0]) * element_count(inner(box).shape) * element_bytes;
        };
        gather({shard.rank, inner(shard.box), shard.offset + skipped(shard.box)},
               {target.name, inner(target.box), target.data + skipped(target.box)});
      }
      return;
    }
    const auto row_bytes = [&](const Box& box) {
      return (box.shape.size() > 1 ? box.shape[1] : 1) * element_bytes;
    };
    const auto offset_in = [&](const Box& box, int64_t row) {
      const int64_t column = box.shape.size() > 1 ? common->origin[1] - box.origin[1] : 0;
      return (common->origin[0] - box.origin[0] + row) * row_bytes(box) + column * element_bytes;
    };
    const bool one_run =
        row_bytes(*common) == std::max(row_bytes(shard.box), row_bytes(target.box));
    const int64_t runs = one_run ? 1 : common->shape[0];
    const int64_t size = row_bytes(*common) * common->shape[0] / runs;
    const int file = memory_of(shard.rank);
    for (int64_t row = 0; row < runs; ++row) {
      if (pread(file, target.data + offset_in(target.box, row), size,
                static_cast<off_t>(shard.offset) + offset_in(shard.box, row)) != size) {
        fail_errno(fmt::format("the memory of rank {}", shard.rank), "read");
      }
    }
  }

  static constexpr int kReceiptsInFlight = 16;

  const WorkerSetup& setup_;
  CheckpointSettings settings_;
  TrainingState state_;
  Format format_;
  SaveOptions options_;
  std::map<std::string, std::vector<Shard>> shards_;

  // Of the current run.
  Location location_;
  std::string token_;
  std::optional<ReadableMemory> memory_;
  std::map<int, FileDescriptor> peers_;
  double gather_seconds_ = 0;
};

}  // namespace

std::unique_ptr<NativeWorker> make_save_worker(const WorkerSetup& setup) {
  return std::make_unique<SaveWorker>(setup);
}

}  // namespace headrace::bench
