#include "tensor/load.h"

#include <bit>
#include <thread>

#include "base/random.h"
#include "base/version.h"
#include "store/distance.h"
#include "tensor/load/relay.h"

namespace headrace {
namespace loading {
namespace {

/// What the ranks compare, and tell each other, before they plan.
struct Introduction {
  uint64_t build;
  uint64_t files;
  uint64_t options;
  uint64_t stages;
  uint64_t locates;
  uint64_t has_ranges;
};

/// Copies of local files on several hosts have different versions, so those may be left out.
uint64_t hash_files(const Checkpoint& checkpoint, bool with_versions) {
  uint64_t hash = 0;
  for (const ObjectInfo& object : checkpoint.index.objects) {
    hash = mix(mix(hash, object.size), with_versions ? hash_text(object.version) : 0);
  }
  for (const auto& [name, tensor] : checkpoint.index.tensors) {
    hash = mix(mix(hash, hash_text(name)), static_cast<uint64_t>(tensor.dtype));
    for (const int64_t size : tensor.shape) hash = mix(hash, size);
    for (const StoredChunk& chunk : tensor.chunks) {
      hash = mix(hash, address_of(chunk.object, chunk.offset));
    }
  }
  return hash;
}

uint64_t hash_options(const LoadOptions& options) {
  return mix(
      mix(std::bit_cast<uint64_t>(options.over_read_limit.value_or(0)),
          options.read_size.value_or(0)),
      mix(mix(options.requests_in_flight.value_or(0), options.verify), options.memory_budget));
}

/// One rank's part in a load.
class Loader {
 public:
  Loader(const Checkpoint& checkpoint, const LoadOptions& options, const LoadServices& services,
         const IoContext& io)
      : checkpoint_(checkpoint), options_(options), services_(services), job_(io) {}

  /// Returns the bytes needed and exchanged.
  LoadStats run(std::span<const TensorTarget> targets, const std::optional<HostGroup>& group) {
    try {
      connect(group);
      prepare(targets);
      plan();
      read();
      load_compressed_pieces(checkpoint_, targets, compressed_, services_.tiles,
                             options_.memory_budget, job_.io());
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
    uint64_t needed = destinations_->bytes();
    for (const Piece& piece : compressed_) needed += byte_count(piece.dtype, piece.box.shape);
    return {.bytes_needed = needed,
            .bytes_exchanged =
                (ring_ ? ring_->bytes_received() : 0) + (relay_ ? relay_->bytes_received() : 0)};
  }

 private:
  void connect(const std::optional<HostGroup>& group) {
    if (services_.cluster != nullptr) {
      everyone_ = &cluster_.emplace(*services_.cluster);
      if (std::ssize(cluster_->hosts()[cluster_->host()]) != (group ? group->size : 1)) {
        fail(ErrorKind::kUsage, "the host group must hold the cluster's ranks on this host");
      }
    }
    if (!group || group->size == 1) return;
    host_.emplace(*group, std::min(options_.memory_budget, kMaxRingBytes) + kMiB, job_);
    host_ranks_ = group->size;
    if (!cluster_) everyone_ = &*host_;
  }

  void prepare(std::span<const TensorTarget> targets) {
    std::vector<Piece> pieces = cut_into_pieces(checkpoint_, targets);
    const auto is_compressed = [](const Piece& piece) { return piece.chunk.compressed; };
    std::ranges::copy_if(pieces, std::back_inserter(compressed_), is_compressed);
    std::erase_if(pieces, is_compressed);
    const StoreCapabilities store = checkpoint_.location.store->capabilities();
    Introduction all{
        hash_text(version()),
        everyone_ != nullptr ? hash_files(checkpoint_, store.remote || !cluster_) : 0,
        hash_options(options_),
        std::ranges::any_of(targets, &TensorTarget::staged),
        std::ranges::any_of(pieces, [](const Piece& each) { return each.chunk.archive_size != 0; }),
        store.ranges};
    if (all.stages != 0 && services_.tiles == nullptr) {
      fail(ErrorKind::kUsage, "a staged target needs a TileSink");
    }
    if (everyone_ != nullptr) all = introduce(all);

    LoadShape shape{{.remote = store.remote, .ranges = all.has_ranges != 0}};
    shape.staging = all.stages != 0;
    // Without ranges a read is a whole object, which no bounded memory could pass on.
    if (shape.store.ranges) shape.host_ranks = host_ranks_;
    if (shape.store.ranges && cluster_) {
      shape.hosts = static_cast<int>(cluster_->hosts().size());
      for (const std::vector<int>& ranks : cluster_->hosts()) {
        shape.host_ranks = std::max(shape.host_ranks, static_cast<int>(ranks.size()));
      }
    }
    policy_.emplace(options_, shape);

    if (all.locates != 0) locate_pieces(checkpoint_, pieces, everyone_, job_.io());
    destinations_.emplace(targets, pieces, *policy_, job_);
  }

  Introduction introduce(Introduction mine) {
    const std::vector<std::string> messages = everyone_->all_gather(encode_one(mine));
    for (size_t rank = 0; rank < messages.size(); ++rank) {
      const auto theirs = decode_one<Introduction>(messages[rank]);
      expect_same(mine.build == theirs.build, rank, ErrorKind::kUsage,
                  "run different versions of Headrace");
      expect_same(mine.files == theirs.files, rank, ErrorKind::kChanged,
                  "see different files; give all the same URL, and load once it is complete");
      expect_same(mine.options == theirs.options, rank, ErrorKind::kUsage,
                  "were given different load options; give all the same");
      mine.stages |= theirs.stages;
      mine.locates |= theirs.locates;
      mine.has_ranges &= theirs.has_ranges;
    }
    return mine;
  }

  void expect_same(bool same, size_t rank, ErrorKind kind, std::string_view problem) const {
    if (same) return;
    throw PeerError(kind, fmt::format("{}: {}ranks {} and {} {}", checkpoint_.location.url(),
                                      cluster_ ? "" : "local ", everyone_->rank(), rank, problem));
  }

  void gather_wants() {
    const bool shares = host_ && policy_->shape.host_ranks > 1;
    const std::string_view mine = encode<Footprint>(destinations_->footprints());
    const auto messages = shares ? host_->all_gather(mine) : std::vector{std::string(mine)};
    std::vector<Want> wants;
    for (int64_t rank = 0; rank < std::ssize(messages); ++rank) {
      for (const Footprint& each : decode<Footprint>(messages[rank])) wants.push_back({each, rank});
    }
    wants_ = RangeIndex(std::move(wants));
    bytes_assigned_.resize(messages.size());
    if (shares) ring_.emplace(*host_, wants_, *destinations_, *policy_, job_);
  }

  void plan() {
    gather_wants();
    WantSource wants = [&](const std::function<void(const Want&)>& visit) {
      std::ranges::for_each(wants_.items(), visit);
    };
    if (policy_->shape.hosts > 1) {
      wants = relay_.emplace(*cluster_, wants, checkpoint_, *policy_, job_).wants();
    }
    plan_spans(wants, *policy_, [&](const Span& span) {
      spans_.push_back(span);
      total_bytes_ += span.footprint.bytes();
    });
    if (!ring_ && !relay_) return;

    const uint64_t hash = hash_text(encode<Span>(spans_));
    const std::vector<std::string> hashes = everyone_->all_gather(encode_one(hash));
    for (size_t rank = 0; rank < hashes.size(); ++rank) {
      expect_same(hashes[rank] == encode_one(hash), rank, ErrorKind::kUsage,
                  "planned different reads; install the same build of Headrace for all");
    }
    if (!relay_) return;
    for_each_planned_read([&](Range read, int64_t owner) {
      if (relay_->is_relayed(read)) relay_->add(read, owner);
    });
  }

  void for_each_planned_read(const std::function<void(Range, int64_t owner)>& visit) const {
    for (const Span& span : spans_) {
      for_each_read(span, policy_->read_size(span, total_bytes_),
                    [&](Range read) { visit(read, span.owner); });
    }
  }

  /// The rank of this host that makes a read: its owner, else the one with the least to read among
  /// those who want some of it. Unset if nobody here does.
  std::optional<int64_t> choose_reader(Range read, int64_t owner) {
    std::optional<int64_t> reader;
    wants_.for_each_overlapping(read, [&](const Want& want) {
      if (reader == owner || want.footprint.bytes_in(read) == 0) return;
      if (!reader || want.owner == owner ||
          bytes_assigned_[want.owner] < bytes_assigned_[*reader]) {
        reader = want.owner;
      }
    });
    if (reader && reader != owner) bytes_assigned_[*reader] += read.size();
    return reader;
  }

  void read() {
    HostRing* const ring = ring_ ? &*ring_ : nullptr;
    if (policy_->shape.staging && services_.tiles != nullptr) {
      stager_ = std::jthread([this] { stage(); });
    }
    for_each_planned_read([&](Range read, int64_t owner) {
      if (relay_ && relay_->is_relayed(read)) return relay_->deliver(read, *destinations_, ring);
      const auto reader = choose_reader(read, relay_ ? relay_->local_rank(owner) : owner);
      if (reader != (ring_ ? host_->rank() : 0)) return;
      const bool near = is_near(*checkpoint_.location.store);
      if (ring_) ring_->use_little_memory(near);
      job_.start_read(checkpoint_, read,
                      std::make_unique<Delivery>(read, *destinations_, ring, job_),
                      near ? policy_->near_requests_in_flight : policy_->requests_in_flight);
    });
    job_.drain();
    job_.wait([&] { return destinations_->complete(); });
  }

  void stage() {
    try {
      destinations_->stage(*services_.tiles, [&] {
        if (ring_) ring_->resume();
      });
    } catch (...) {
      job_.fail(std::current_exception());
    }
  }

  /// After this no other thread touches the loader or the targets.
  void stop() {
    job_.drain();
    if (stager_.joinable()) stager_.join();
    if (host_) host_->close();
  }

  const Checkpoint& checkpoint_;
  const LoadOptions& options_;
  const LoadServices& services_;
  Job job_;

  std::optional<HostLink> host_;
  std::optional<ClusterLink> cluster_;
  Peers* everyone_ = nullptr;  ///< The widest of the two.
  int host_ranks_ = 1;

  std::optional<ReadPolicy> policy_;
  std::optional<Destinations> destinations_;
  std::vector<Piece> compressed_;
  RangeIndex<Want> wants_;  ///< Of this host; an owner is a rank of it.
  std::vector<Span> spans_;
  uint64_t total_bytes_ = 0;
  std::vector<uint64_t> bytes_assigned_;  ///< Of shared reads, to each rank of this host.

  std::optional<HostRing> ring_;
  std::optional<Relay> relay_;
  std::jthread stager_;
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
