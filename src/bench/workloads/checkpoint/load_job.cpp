#include <algorithm>
#include <cstdio>
#include <functional>

#include "base/error.h"
#include "bench/running/cluster/cluster.h"
#include "bench/running/workers.h"
#include "bench/staging/stage.h"
#include "bench/support/json.h"
#include "bench/workloads/ceiling.h"
#include "bench/workloads/checkpoint/jobs.h"
#include "bench/workloads/checkpoint/loaders.h"
#include "bench/workloads/checkpoint/share.h"
#include "bench/workloads/checkpoint/whole_tensor.h"
#include "bench/workloads/tensors/digests.h"
#include "bench/workloads/tensors/source.h"
#include "tensor/generated.h"

namespace headrace::bench {
namespace {

/// Part of a fixture's name; raise it when the generated state changes.
constexpr int kStateVersion = 1;

class LoadJob : public Job {
 public:
  LoadJob(const Case& point, std::stop_token stop)
      : point_(point),
        settings_(settings_from<CheckpointSettings>(point.params)),
        stop_(std::move(stop)),
        placement_(placement_of(point)),
        model_(settings_.model()) {
    const Layout layout = settings_.measured.layout();
    if (model_) {
      state_ = running_part(TrainingState::of_case(settings_, layout));
      setup_ = TrainingState::of_case(settings_, settings_.setup.layout());
      format_ = setup_.layout.strategy.format;
      writer_ = {.loader = own_checkpoint_loader()};
      const auto arm =
          std::ranges::find_if(point.arms, std::bind_front(uses_torch, std::cref(point)));
      if (arm != point.arms.end() && !state_.is_share())
        writer_ = {.loader = stock_torch_loader(), .python = arm->python};
      return;
    }
    source_.emplace(point.common.source, settings_.layers, point.source_options, IoContext{stop_});
    state_ = running_part(TrainingState::of_index(source_->index(), layout, settings_.sharding));
    format_ = source_->format();
    if (state_.bytes() == 0) {
      fail(ErrorKind::kUsage, "{}: holds no tensor data to measure", source_->folder().url());
    }
  }

  Estimate estimate() const override {
    const uint64_t size = stored_bytes();
    const uint64_t requests = size / kTypicalRequestBytes + state_.tensors.size();
    Estimate estimate{.memory_bytes =
                          memory_needed(state_, format_, point_, point_.arms, point_.hosts())};
    const uint64_t stored = state_.bytes_of_ranks(0, 1);
    estimate.memory_bytes += (std::max(held_bytes(0), stored) - stored) * point_.ranks();
    if (model_ && !state_.is_share()) {
      estimate.memory_bytes =
          std::max(estimate.memory_bytes, memory_needed(setup_, format_, point_, {writer_}, 1));
    }
    if (needs_fixture() && !has_fixture(fixture_name())) estimate.fixture_bytes = size;
    if (placement_ == Placement::kInPlace) {
      estimate.setup_bytes_read = size;
      estimate.setup_reads = requests;
    }
    if (placement_ == Placement::kBucket) {
      estimate.setup_bytes_written = size;
      estimate.setup_writes = requests;
    }
    for (int host = 0; host < point_.hosts(); ++host) estimate.run_bytes_read += host_bytes(host);
    estimate.run_reads =
        estimate.run_bytes_read / kTypicalRequestBytes + state_.tensors.size() * point_.ranks();
    return estimate;
  }

  void stage(Stage& stage, Progress& progress) override {
    if (model_ && !needs_fixture()) {
      url_ = stage.make_scratch() + entry_of(format_);
      write_checkpoint(url_, stage, progress);
    } else if (placement_ == Placement::kInPlace) {
      url_ = point_.common.source;
    } else {
      publish_local_copy(stage, progress);
    }
    const Checkpoint staged = open_checkpoint(stage.open(url_), {stop_});
    objects_ = staged.index.objects;

    std::map<std::string, TensorShards> shards;
    for (const auto& [name, tensor] : state_.tensors) {
      shards[name] = {tensor.dtype, tensor.shape, state_.boxes_of(tensor, 0, state_.ranks),
                      held_as(tensor)};
    }
    if (state_.is_share()) {
      const auto read = [&](const std::string& name, const Box& box, MutableBytes out) {
        if (model_) return generate_shard(name, shards.at(name).shape, box, out);
        read_tensor_box(staged, name, box, out, {stop_});
      };
      reference_ = take_digests_by_box(shards, read, progress, stop_);
      return;
    }
    const auto read = [&](const std::string& name, MutableBytes out) {
      if (model_) return generate_content(name, 0, out);
      read_whole_tensor(staged, name, out, {stop_});
    };
    reference_ = take_digests(shards, read, progress, stop_);
  }

  void describe(CaseResult& result) const override {
    result.description = fmt::format("{}, saved as {}, loaded as {}{}", describe_size(state_),
                                     model_ ? setup_.layout.description() : name_of(format_),
                                     state_.layout.description(), settings_.load.description());
    result.fixture = fixture_name();
    for (int host = 0; host < point_.hosts(); ++host) {
      result.host_bytes_needed.push_back(host_bytes(host));
    }
    if (model_) {
      result.notes.push_back(fmt::format("The checkpoint was written by {}.",
                                         torch_writes() ? "stock torch" : "Headrace"));
    }
    if (state_.is_share()) {
      result.notes.push_back(fmt::format(
          "This is one host's share: ranks {} to {} of {}. In the whole job, the other hosts would "
          "read from the store at the same time.",
          state_.first_rank, state_.first_rank + state_.ranks - 1, state_.layout.ranks()));
    }
    add_notes(settings_, result);
  }

  Json worker_setup(const Arm& arm, int rank) const override {
    if (arm.loader.is_ceiling()) return ceiling_setup(url_, ceiling_task(rank));
    Json setup = state_.worker_setup(rank, url_, format_);
    for (const auto& [name, entry] : setup["tensors"].items()) {
      const StateTensor& tensor = state_.tensors.at(name);
      entry.update({{"dtype", name_of(held_as(tensor))}, {"stored_dtype", name_of(tensor.dtype)}});
    }
    return setup;
  }

  void check_run(const Arm& arm, const std::vector<Json>& evidence, Run& run) override {
    for (int rank = 0; rank < point_.ranks(); ++rank) {
      if (arm.loader.is_ceiling()) {
        check_ceiling(evidence[rank]);
      } else {
        check_rank(rank, evidence[rank]);
      }
    }
    record_run(state_, evidence, run);
  }

 private:
  TrainingState running_part(TrainingState whole) const {
    if (point_.ranks() == whole.ranks) return whole;
    return whole.share_of(settings_.host.value_or(0) * point_.ranks(), point_.ranks());
  }

  /// The bytes that staging writes, copies or reads.
  uint64_t stored_bytes() const {
    if (!state_.is_share()) return state_.bytes();
    if (model_) return bytes_stored_for(state_, setup_);
    return placement_ == Placement::kInPlace ? state_.bytes() : source_->file_bytes();
  }

  /// Whether the files are first generated or downloaded into the cache.
  bool needs_fixture() const {
    // Set-up workers on other machines cannot reach the cache.
    if (model_)
      return placement_ != Placement::kBucket &&
             !(point_.cluster && point_.cluster->may_be_remote());
    return placement_ != Placement::kInPlace && source_->folder().store->capabilities().remote;
  }

  std::string fixture_name() const {
    if (!model_) return source_->fixture_name();
    const auto name_of_layout = [&](const Layout& layout) {
      return fmt::format("{}-{}", layout.short_name(), layout.tp > 1 ? settings_.sharding : "rows");
    };
    const std::string share = fmt::format("-for-{}-ranks-from-{}-of-{}", state_.ranks,
                                          state_.first_rank, name_of_layout(state_.layout));
    return fmt::format("checkpoint-{}{}-{}-layers-{}{}-by-{}-v{}", model_->name,
                       precision_suffix(settings_), model_->layers, name_of_layout(setup_.layout),
                       state_.is_share() ? share : "", torch_writes() ? "torch" : "headrace",
                       kStateVersion);
  }

  bool torch_writes() const { return writer_.loader.role == Role::kPeer; }

  /// An optimizer's steps, and other single numbers, are not converted.
  DType held_as(const StateTensor& tensor) const {
    return tensor.shape.empty() ? tensor.dtype : settings_.load.held_as(tensor.dtype);
  }

  uint64_t held_bytes(int rank) const {
    uint64_t total = 0;
    for (const auto& [name, tensor] : state_.tensors) {
      if (const auto box = state_.box_of(tensor, rank)) {
        total += byte_count(held_as(tensor), box->shape);
      }
    }
    return total;
  }

  int ranks_on(int host) const {
    return std::min(point_.ranks_per_host(), point_.ranks() - host * point_.ranks_per_host());
  }

  uint64_t host_bytes(int host) const {
    return state_.bytes_of_ranks(host * point_.ranks_per_host(), ranks_on(host));
  }

  /// Starts workers in the set-up topology that will save to a folder or to the stage.
  std::unique_ptr<Workers> start_writers(const std::string& url, Stage& stage) const {
    Case writing = point_;
    writing.change<CheckpointSettings>([](CheckpointSettings& settings) {
      settings.measured = settings.setup;
      settings.operation = Operation::kSave;
      settings.load.device = Device::kCpu;
      settings.load.staged = false;
    });
    if (point_.hosts() == 1) {
      writing.change<CommonSettings>(
          [](CommonSettings& common) { common.ranks_per_host = common.ranks; });
    }
    const auto setup = [&](int rank) { return setup_.worker_setup(rank, url, format_); };
    return std::make_unique<Workers>(writing, writer_, stage, setup, stop_);
  }

  /// Without torch, the arms that need it are skipped, and Headrace writes for the others.
  void write_checkpoint(const std::string& url, Stage& stage, Progress& progress) {
    if (state_.is_share()) return write_share(stage.open(url), state_, setup_, progress, {stop_});
    progress.begin(
        fmt::format("Saving {} as {}", describe_size(setup_), setup_.layout.description()));
    with_context("writing the checkpoint to load", [&] {
      auto workers = start_writers(url, stage);
      if (!workers->skip_reason().empty()) {
        writer_ = {.loader = own_checkpoint_loader()};
        workers = start_writers(url, stage);
      }
      workers->prepare({{"url", url}});
      workers->run();
    });
  }

  std::string generated_fixture(Stage& stage, Progress& progress) {
    if (has_fixture(fixture_name())) return fixture_path(fixture_name());
    // The name depends on who could write it, so it is known only afterwards.
    const std::string draft = stage.make_workdir();
    write_checkpoint(draft + '/' + entry_of(format_), stage, progress);
    return ensure_fixture(fixture_name(), [&](const std::string& empty) {
      if (rename(draft.c_str(), empty.c_str()) != 0) fail_errno(empty, "create");
    });
  }

  void publish_local_copy(Stage& stage, Progress& progress) {
    std::string folder;
    if (model_) {
      folder = generated_fixture(stage, progress);
    } else if (needs_fixture()) {
      folder = ensure_fixture(fixture_name(), [&](const std::string& empty) {
        source_->write_to(open_location(empty), progress);
      });
    } else {
      folder = source_->folder().key;
    }
    const WeightsSource local(folder + '/' + (model_ ? entry_of(format_) : source_->entry()),
                              std::nullopt, StorageOptions(), IoContext{stop_});
    std::vector<std::string> names;
    for (const ObjectInfo& file : local.files()) names.push_back(file.key);
    url_ = stage.publish(folder, names) + local.entry();
  }

  /// An equal part of as many bytes as the rank's host needs.
  CeilingTask ceiling_task(int rank) const {
    const int host = rank / point_.ranks_per_host();
    const int local_rank = rank % point_.ranks_per_host();
    const uint64_t bytes = host_bytes(host);
    const auto edge = [&](int index) { return bytes * host + bytes * index / ranks_on(host); };
    return {reads_across(objects_, edge(local_rank), edge(local_rank + 1) - edge(local_rank)),
            held_bytes(rank), true};
  }

  void check_rank(int rank, const Json& evidence) const {
    std::vector<std::string> wrong;
    for (const auto& [name, tensor] : state_.tensors) {
      const std::optional<Box> box = state_.box_of(tensor, rank);
      if (!box) continue;
      const std::string& expected = reference_.at(name).at(format_box(*box));
      if (evidence.at("digests").value(name, "") != expected) wrong.push_back(name);
    }
    for (const auto& [name, value] : state_.values) {
      if (evidence.at("values").value(name, Json()) != json_of(value)) wrong.push_back(name);
    }
    if (wrong.empty()) return;
    fail(ErrorKind::kInvalidData, "rank {} does not hold what was saved in {}", rank,
         name_tensors(wrong));
  }

  const Case& point_;
  CheckpointSettings settings_;
  std::stop_token stop_;
  Placement placement_;
  TrainingState state_;
  Format format_ = Format::kDcp;

  // A generated checkpoint.
  std::optional<Model> model_;
  TrainingState setup_;
  Arm writer_;
  // Or the user's own.
  std::optional<WeightsSource> source_;

  std::string url_;
  std::vector<ObjectInfo> objects_;
  ShardDigests reference_;
};

}  // namespace

std::unique_ptr<Job> make_load_job(const Case& point, const std::stop_token& stop) {
  return std::make_unique<LoadJob>(point, stop);
}

}  // namespace headrace::bench
