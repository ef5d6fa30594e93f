#pragma once

#include <barrier>
#include <cstring>
#include <deque>
#include <mutex>
#include <thread>

#include "base/buffer.h"
#include "base/error.h"
#include "base/random.h"
#include "tensor/load.h"
#include "tensor/load/inbox.h"

namespace headrace::test {

/// Serves strings in pieces of uneven size, and records the requests.
class MemoryStore final : public Store, public std::enable_shared_from_this<MemoryStore> {
 public:
  std::map<std::string, std::string> objects;
  std::map<std::string, Checksum> checksums;
  StoreCapabilities traits;
  std::vector<ReadRequest> requests;
  /// Called before each read is served; may throw or wait.
  std::function<void(const IoContext&)> before_read = [](const IoContext&) {};
  /// Called after each piece but the last; may wait.
  std::function<void(const ReadRequest&, Random&)> between_pieces = [](const ReadRequest&,
                                                                       Random&) {};

  StoreCapabilities capabilities() const override { return traits; }
  std::string url(std::string_view key) const override { return "memory://" + std::string(key); }

  std::optional<Checksum> checksum(const ObjectInfo& object, const IoContext&) override {
    const auto found = checksums.find(object.key);
    return found == checksums.end() ? std::nullopt : std::optional(found->second);
  }

  /// Each read has a thread, so a paused one holds up no other.
  void read(ReadRequest request, ReadSink& sink, const IoContext& io) override {
    const std::lock_guard lock(mutex_);
    requests.push_back(request);
    std::thread([store = shared_from_this(), this, request, &sink, io] {
      std::exception_ptr error;
      try {
        serve(request, sink, io);
      } catch (...) {
        error = std::current_exception();
      }
      sink.finish(error);
    }).detach();
  }

  uint64_t bytes_requested() const {
    uint64_t bytes = 0;
    for (const ReadRequest& request : requests) bytes += *request.length;
    return bytes;
  }

  // A load needs nothing else.
  std::optional<ObjectInfo> stat(const std::string&, const IoContext&) override { std::abort(); }
  ListPage list(const ListRequest&, const IoContext&) override { std::abort(); }
  std::unique_ptr<ObjectWriter> write(const std::string&, const WriteOptions&,
                                      const IoContext&) override {
    std::abort();
  }
  void remove(const std::string&, const IoContext&) override { std::abort(); }

 private:
  void serve(const ReadRequest& request, ReadSink& sink, const IoContext& io) const {
    before_read(io);
    const Bytes object = bytes_of(objects.at(request.key));
    Bytes rest = object.subspan(request.offset, clipped_length(request, object.size()));
    if (io.counters != nullptr) {
      ++io.counters->requests;
      io.counters->bytes_read += rest.size();
    }
    sink.begin({request.key, object.size()}, rest.size());
    for (Random random(request.offset); !rest.empty();) {
      Bytes piece = rest.first(wait_for_room(sink, 1 + random.below(rest.size()), io.stop));
      if (const MutableBytes direct = sink.next_destination(); !direct.empty() && random.below(2)) {
        piece = piece.first(std::min(piece.size(), direct.size()));
        piece = {static_cast<std::byte*>(std::memcpy(direct.data(), piece.data(), piece.size())),
                 piece.size()};
      }
      sink.write(piece);
      rest = rest.subspan(piece.size());
      if (!rest.empty()) between_pieces(request, random);
    }
  }

  static size_t wait_for_room(ReadSink& sink, size_t wanted, const std::stop_token& stop) {
    while (true) {
      const auto woken = std::make_shared<loading::Inbox<bool>>();
      if (const size_t room = sink.room(wanted, [woken] { woken->push(true); })) return room;
      woken->take(1, stop);
      throw_if_stopped(stop);
    }
  }

  std::mutex mutex_;
};

/// Calls `visit(position)` for each element of `box`, in row-major order.
template <typename Visit>
void for_each_element(const Box& box, const Visit& visit) {
  Shape position = box.origin;
  for (int64_t left = element_count(box.shape); left > 0; --left) {
    visit(position);
    for (size_t d = position.size(); d-- > 0;) {
      if (++position[d] < box.origin[d] + box.shape[d]) break;
      position[d] = box.origin[d];
    }
  }
}

inline int64_t element_offset(const Shape& position, const Shape& origin, const Shape& strides) {
  int64_t offset = 0;
  for (size_t d = 0; d < position.size(); ++d) offset += (position[d] - origin[d]) * strides[d];
  return offset;
}

/// A checkpoint of random bytes, which is sliced one element at a time.
struct FakeCheckpoint : Checkpoint {
  FakeCheckpoint() { location = {store, ""}; }

  /// Returns the offset of `size` new bytes at the end of an object.
  uint64_t grow(uint32_t object, uint64_t size) {
    while (index.objects.size() <= object) {
      index.objects.push_back({std::to_string(index.objects.size())});
    }
    std::string& bytes = store->objects[index.objects[object].key];
    const uint64_t offset = bytes.size();
    bytes.resize(offset + size);
    for (uint64_t i = offset; i < bytes.size(); ++i) bytes[i] = static_cast<char>(mix(object, i));
    index.objects[object].size = bytes.size();
    return offset;
  }

  void add(const std::string& name, DType dtype, const Shape& shape) {
    const uint64_t offset = grow(0, byte_count(dtype, shape));
    index.tensors[name] = {
        dtype, shape, {{Box::whole(shape), 0, offset, row_major_strides(shape)}}};
  }

  std::string slice(const std::string& name, const Box& box) const {
    const TensorInfo& tensor = index.tensors.at(name);
    const int64_t size = bits_of(tensor.dtype) / 8;
    const Shape strides = row_major_strides(box.shape);
    std::string bytes(byte_count(tensor.dtype, box.shape), '\0');
    for (const StoredChunk& chunk : tensor.chunks) {
      const std::optional<Box> common = intersect(chunk.box, box);
      if (!common) continue;
      const char* stored = store->objects.at(index.objects[chunk.object].key).data() + chunk.offset;
      for_each_element(*common, [&](const Shape& at) {
        std::memcpy(&bytes[element_offset(at, box.origin, strides) * size],
                    stored + element_offset(at, chunk.box.origin, chunk.strides) * size, size);
      });
    }
    return bytes;
  }

  std::shared_ptr<MemoryStore> store = std::make_shared<MemoryStore>();
};

/// A rank's targets and their memory.
class Rank final : public TileSink {
 public:
  explicit Rank(const FakeCheckpoint& checkpoint) : checkpoint_(checkpoint) {}

  void want(const std::string& name, const Box& box, bool staged = false, bool flat = false) {
    const DType dtype = checkpoint_.index.tensors.at(name).dtype;
    std::string& bytes = memory.emplace_back(byte_count(dtype, box.shape), '?');
    targets.push_back({name,
                       box,
                       staged ? nullptr : reinterpret_cast<std::byte*>(bytes.data()),
                       {},
                       staged,
                       flat});
  }

  bool holds_its_slices() const {
    for (size_t i = 0; i < targets.size(); ++i) {
      if (memory[i] != checkpoint_.slice(targets[i].name, targets[i].box)) return false;
    }
    return true;
  }

  std::shared_ptr<std::byte> allocate(uint64_t size) override {
    bytes_lent += size;
    const auto buffer = std::make_shared<Buffer>(size);
    return {buffer, buffer->data()};
  }

  void commit(std::span<const Tile> tiles) override {
    before_commit();
    for (const Tile& tile : tiles) {
      const TensorTarget& target = targets[tile.target];
      const int64_t size = bits_of(checkpoint_.index.tensors.at(target.name).dtype) / 8;
      char* const to = memory[tile.target].data();
      if (tile.flat) {
        if (!target.flat) std::abort();
        std::memcpy(to + tile.box.origin[0] * size, tile.data, tile.box.shape[0] * size);
        continue;
      }
      const Shape strides = row_major_strides(target.box.shape);
      const std::byte* from = tile.data;
      for_each_element(tile.box, [&](const Shape& at) {
        std::memcpy(to + element_offset(at, target.box.origin, strides) * size,
                    std::exchange(from, from + size), size);
      });
    }
    tiles_taken += tiles.size();
  }

  int threads() const override { return stagers; }

  int stagers = 1;
  std::function<void()> before_commit = [] {};
  std::vector<TensorTarget> targets;
  std::deque<std::string> memory;
  uint64_t bytes_lent = 0;
  std::atomic<size_t> tiles_taken = 0;
  LoadStats stats;
  std::optional<Error> error;

 private:
  const FakeCheckpoint& checkpoint_;
};

/// A cluster whose ranks are threads.
class ThreadCluster final : public Cluster {
 public:
  struct Shared {
    explicit Shared(const std::vector<int>& hosts)
        : hosts(hosts), barrier(std::ssize(hosts)), parts(hosts.size()) {}
    std::vector<int> hosts;
    std::barrier<> barrier;
    std::vector<std::vector<Bytes>> parts;  ///< By sender, then receiver.
  };

  ThreadCluster(Shared& shared, int rank) : shared_(shared), rank_(rank) {}

  int rank() const override { return rank_; }
  std::vector<int> hosts() const override { return shared_.hosts; }

  void all_gather(Bytes mine, MutableBytes all) override {
    trade(std::vector(shared_.hosts.size(), mine), all);
  }

  void all_to_all(Bytes send, const std::vector<uint64_t>& send_sizes, MutableBytes receive,
                  const std::vector<uint64_t>& /*receive_sizes*/) override {
    std::vector<Bytes> parts;
    for (const uint64_t size : send_sizes) {
      parts.push_back(send.first(size));
      send = send.subspan(size);
    }
    trade(std::move(parts), receive);
  }

 private:
  void trade(std::vector<Bytes> parts, MutableBytes receive) {
    shared_.parts[rank_] = std::move(parts);
    shared_.barrier.arrive_and_wait();
    for (const std::vector<Bytes>& sent : shared_.parts) {
      std::ranges::copy(sent[rank_], receive.begin());
      receive = receive.subspan(sent[rank_].size());
    }
    if (!receive.empty()) std::abort();
    shared_.barrier.arrive_and_wait();
  }

  Shared& shared_;
  int rank_;
};

/// Loads on a thread for each rank. Hosts share reads with each other if `across_hosts` is set.
inline void load_together(const Checkpoint& checkpoint, std::deque<Rank>& ranks,
                          const LoadOptions& options, int ranks_per_host, bool across_hosts) {
  const int count = static_cast<int>(ranks.size());
  std::vector<int> hosts(count);
  for (int rank = 0; rank < count; ++rank) hosts[rank] = rank / ranks_per_host;
  ThreadCluster::Shared shared(hosts);
  const std::string token = random_token();
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int rank = 0; rank < count; ++rank) {
    threads.emplace_back([&, rank] {
      const HostGroup group{token + std::to_string(hosts[rank]), rank % ranks_per_host,
                            static_cast<int>(std::ranges::count(hosts, hosts[rank]))};
      ThreadCluster cluster(shared, rank);
      Rank& own = ranks[rank];
      try {
        own.stats = load_tensors(checkpoint, own.targets, options, group, {},
                                 {&own, across_hosts ? &cluster : nullptr});
      } catch (const Error& error) {
        own.error = error;
      }
    });
  }
}

}  // namespace headrace::test
