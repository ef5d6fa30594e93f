#include "tensor/load.h"

#include "base/buffer.h"
#include "base/progress_bar.h"
#include "base/random.h"
#include "store/distance.h"
#include "tensor/load/introduction.h"
#include "tensor/load/read_plan.h"
#include "tensor/load/reads.h"
#include "tensor/load/relay.h"

namespace headrace {
namespace loading {
namespace {

/// One rank's part in a load. load/block_pool.h says why its threads cannot deadlock.
class Loader {
 public:
  Loader(const Checkpoint& checkpoint, const LoadOptions& options, const LoadServices& services,
         const IoContext& io)
      : checkpoint_(checkpoint),
        options_(options),
        services_(services),
        job_(io),
        destinations_(services.tiles, job_) {}

  /// Returns all but the counts of requests.
  LoadStats run(std::span<const TensorTarget> targets, const std::optional<HostGroup>& group) {
    try {
      connect(group);
      prepare(targets);
      plan();
      const bool is_first = (!group || group->rank == 0) &&
                            (services_.cluster == nullptr || services_.cluster->rank() == 0);
      const ProgressBar bar = show_progress(is_first ? options_.progress : false);
      read();
      load_compressed_pieces(checkpoint_, targets, compressed_, services_.tiles,
                             options_.memory_budget, job_.io());
      checks_->finish();
      if (host_) host_->finish();
      if (cluster_) cluster_->finish();
    } catch (...) {
      // Reads that the first failure cancelled may have thrown before it could.
      const std::exception_ptr error = job_.fail(std::current_exception());
      if (host_) host_->abort(error);
      stop();
      if (cluster_) cluster_->abort(error);
      std::rethrow_exception(error);
    }
    stop();
    stats_.peak_bytes_in_flight = reads_->peak_bytes();
    return stats_;
  }

 private:
  void connect(const std::optional<HostGroup>& group) {
    if (services_.cluster != nullptr) {
      cluster_.emplace(*services_.cluster);
      if (std::ssize(cluster_->hosts()[cluster_->host()]) != (group ? group->size : 1)) {
        fail(ErrorKind::kUsage, "the host group must hold the cluster's ranks on this host");
      }
      // Each host may hold other bytes under the same name, so local files stay on their host.
      if (checkpoint_.location.store->capabilities().remote) peers_ = &*cluster_;
    }
    if (!group || group->size == 1) return;
    host_.emplace(*group, std::min(options_.memory_budget, kMaxPoolBytes), job_);
    if (peers_ == nullptr) peers_ = &*host_;
  }

  bool spans_hosts() const { return cluster_ && peers_ == &*cluster_; }
  std::string_view rank_word() const { return spans_hosts() ? "rank" : "local rank"; }

  LoadShape shape_of(bool ranges) const {
    LoadShape shape{
        {.remote = checkpoint_.location.store->capabilities().remote, .ranges = ranges}};
    // Without ranges every read starts with its object, so reads cannot be divided.
    if (!ranges) return shape;
    if (host_) shape.host_ranks = host_->size();
    if (!spans_hosts()) return shape;
    shape.hosts = static_cast<int>(cluster_->hosts().size());
    for (const std::vector<int>& ranks : cluster_->hosts()) {
      shape.host_ranks = std::max(shape.host_ranks, static_cast<int>(ranks.size()));
    }
    return shape;
  }

  void prepare(std::span<const TensorTarget> targets) {
    if (services_.tiles == nullptr && std::ranges::any_of(targets, &TensorTarget::staged)) {
      fail(ErrorKind::kUsage, "a staged target needs a TileSink");
    }
    std::vector<Piece> pieces = cut_into_pieces(checkpoint_, targets);
    for (const Piece& each : pieces) stats_.bytes_needed += byte_count(each.dtype, each.box.shape);
    const auto is_compressed = [](const Piece& piece) { return piece.chunk.compressed; };
    std::ranges::copy_if(pieces, std::back_inserter(compressed_), is_compressed);
    std::erase_if(pieces, is_compressed);

    Needs needs{
        std::ranges::any_of(pieces, [](const Piece& each) { return each.chunk.archive_size != 0; }),
        !checkpoint_.location.store->capabilities().ranges};
    if (peers_ != nullptr) needs = introduce(*peers_, rank_word(), checkpoint_, options_, needs);
    policy_.emplace(options_, shape_of(needs.lacks_ranges == 0));
    if (needs.locates != 0) locate_pieces(checkpoint_, pieces, peers_, job_.io());
    if (needs.lacks_ranges != 0) peers_ = nullptr;

    for (const Piece& piece : pieces) destinations_.add(piece, targets[piece.target]);
    Verifier* verifier = options_.verify ? services_.verifier : nullptr;
    if (options_.verify && verifier == nullptr) verifier = &verifier_.emplace(checkpoint_);
    checks_.emplace(checkpoint_, verifier, peers_, job_).expect_records(pieces, destinations_);
  }

  void plan() {
    HostLink* const host = host_ && peers_ != nullptr ? &*host_ : nullptr;
    ClusterLink* const cluster = policy_->shape.hosts > 1 ? &*cluster_ : nullptr;
    plan_.emplace(destinations_.footprints(), host, cluster, *policy_);
    if (verifier_) checks_->watch_objects(plan_->spans());
    checks_->add_watched_objects(plan_->spans());

    const Budget budget(*policy_,
                        {.near = is_near(*checkpoint_.location.store),
                         .stages = !destinations_.staging().empty(),
                         .relays = plan_->cluster_wants() != nullptr,
                         .reads = plan_->read_count(),
                         .read_size = plan_->read_size(),
                         .shared = plan_->shared_part()},
                        physical_memory());
    destinations_.start(budget.staging);
    if (budget.shared.slabs > 0) {
      shared_.emplace(host, plan_->host_wants(), destinations_, budget.shared, job_);
    }
    if (const ClusterWants* wants = plan_->cluster_wants()) {
      relay_.emplace(*cluster_, *wants, Routes{destinations_, &*shared_}, budget, job_);
    }
    const bool gathers = services_.tiles != nullptr && services_.tiles->gathers();
    reads_.emplace(checkpoint_, *checks_, budget.requests,
                   gathers ? options_.memory_budget : UINT64_MAX, job_);
    // After this, every rank is ready for the blocks of the others.
    if (peers_ == nullptr) return;
    compare_plans(*peers_, rank_word(), checkpoint_, hash_text(encode<Span>(plan_->spans())));
  }

  /// Others may read for this rank, so it takes its own reads as a sample of the whole plan.
  ProgressBar show_progress(std::optional<bool> shown) const {
    const std::atomic<uint64_t>& bytes_read = job_.io().counters->bytes_read;
    return {shown, "Loading " + checkpoint_.location.url(), stats_.bytes_needed,
            [this, &bytes_read, before = bytes_read.load()] {
              const auto asked = static_cast<double>(asked_bytes_);
              const double arrived = asked > 0 ? std::min(1.0, (bytes_read - before) / asked) : 1;
              return static_cast<uint64_t>(stats_.bytes_needed * plan_->visited_part() * arrived);
            }};
  }

  void read() {
    if (relay_) {
      job_.spawn([this] {
        read_own_part();
        relay_->close();
      });
      relay_->run();
    } else {
      read_own_part();
    }
    destinations_.finish();
  }

  void read_own_part() {
    const Routes routes{destinations_, shared_ ? &*shared_ : nullptr, relay_ ? &*relay_ : nullptr};
    stats_.bytes_exchanged = plan_->for_each_own_read([&](Range read) {
      asked_bytes_ += read.size();
      checks_->notice(read);
      reads_->start(read, routes);
    });
    reads_->drain();
    job_.throw_if_failed();
  }

  /// After this no other thread touches the loader or the targets.
  void stop() {
    job_.end();
    if (reads_) reads_->drain();
    if (host_) host_->close();
  }

  const Checkpoint& checkpoint_;
  const LoadOptions& options_;
  const LoadServices& services_;
  Job job_;
  LoadStats stats_;
  std::atomic<uint64_t> asked_bytes_ = 0;

  std::optional<HostLink> host_;
  std::optional<ClusterLink> cluster_;
  Peers* peers_ = nullptr;  ///< The ranks that read for each other.

  std::optional<ReadPolicy> policy_;
  Destinations destinations_;
  std::vector<Piece> compressed_;
  std::optional<Verifier> verifier_;
  std::optional<Checks> checks_;
  std::optional<ReadPlan> plan_;
  std::optional<SharedBlocks> shared_;
  std::optional<Relay> relay_;
  std::optional<Reads> reads_;
};

}  // namespace
}  // namespace loading

LoadStats load_tensors(const Checkpoint& checkpoint, std::span<const TensorTarget> targets,
                       const LoadOptions& options, const std::optional<HostGroup>& group,
                       const IoContext& io, const LoadServices& services) {
  IoCounters own;
  IoCounters& counters = io.counters != nullptr ? *io.counters : own;
  const LoadStats before{.bytes_read = counters.bytes_read,
                         .num_reads = counters.requests,
                         .retries = counters.retries};
  LoadStats stats =
      loading::Loader(checkpoint, options, services, {io.stop, &counters}).run(targets, group);
  stats.bytes_read = counters.bytes_read - before.bytes_read;
  stats.num_reads = counters.requests - before.num_reads;
  stats.retries = counters.retries - before.retries;
  return stats;
}

void abandon_load(std::string_view cause, const std::optional<HostGroup>& group,
                  const IoContext& io, Cluster* cluster) {
  const auto error = std::make_exception_ptr(Error(ErrorKind::kUnavailable, std::string(cause)));
  try {
    loading::Job job(io);
    if (group && group->size > 1) loading::HostLink(*group, kMiB, job).abort(error);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the caller has a failure to report.
  }
  if (cluster != nullptr) loading::ClusterLink(*cluster).abort(error);
}

}  // namespace headrace
