#pragma once

#include <barrier>
#include <cstring>
#include <deque>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/random.h"
#include "store/store_threads.h"
#include "tensor/load.h"

namespace headrace::test {

/// Serves strings in pieces of uneven size, and records the requests.
class MemoryStore final : public Store {
 public:
  std::map<std::string, std::string> objects;
  StoreCapabilities traits;
  std::vector<ReadRequest> requests;
  /// Called before each read is served; may throw or wait.
  std::function<void(const IoContext&)> before_read = [](const IoContext&) {};

  StoreCapabilities capabilities() const override { return traits; }
  std::string url(std::string_view key) const override { return "memory://" + std::string(key); }

  void read(ReadRequest request, ReadSink& sink, const IoContext& io) override {
    const std::lock_guard lock(mutex_);
    requests.push_back(request);
    run_on_file_thread([this, request, &sink, io] {
      std::exception_ptr error;
      try {
        serve(request, sink, io);
      } catch (...) {
        error = std::current_exception();
      }
      sink.finish(error);
    });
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
    ++io.counters->requests;
    io.counters->bytes_read += rest.size();
    sink.begin({request.key, object.size()}, rest.size());
    for (Random random(request.offset); !rest.empty();) {
      Bytes piece = rest.first(1 + random.below(rest.size()));
      if (const MutableBytes direct = sink.next_destination(); !direct.empty() && random.below(2)) {
        piece = piece.first(std::min(piece.size(), direct.size()));
        piece = {static_cast<std::byte*>(std::memcpy(direct.data(), piece.data(), piece.size())),
                 piece.size()};
      }
      sink.write(piece);
      rest = rest.subspan(piece.size());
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

  void want(const std::string& name, const Box& box, bool staged = false) {
    const DType dtype = checkpoint_.index.tensors.at(name).dtype;
    std::string& bytes = memory.emplace_back(byte_count(dtype, box.shape), '?');
    targets.push_back(
        {name, box, staged ? nullptr : reinterpret_cast<std::byte*>(bytes.data()), {}, staged});
  }

  bool holds_its_slices() const {
    for (size_t i = 0; i < targets.size(); ++i) {
      if (memory[i] != checkpoint_.slice(targets[i].name, targets[i].box)) return false;
    }
    return true;
  }

  std::byte* acquire(uint64_t size) override {
    loans_.emplace_back(size);
    most_on_loan = std::max(most_on_loan, loans_.size() * size);
    return loans_.back().data();
  }

  void commit(std::span<const Tile> tiles) override {
    for (const Tile& tile : tiles) {
      const TensorTarget& target = targets[tile.target];
      const int64_t size = bits_of(checkpoint_.index.tensors.at(target.name).dtype) / 8;
      const Shape strides = row_major_strides(target.box.shape);
      const std::byte* from = loans_.front().data() + tile.offset;
      for_each_element(tile.box, [&](const Shape& at) {
        std::memcpy(&memory[tile.target][element_offset(at, target.box.origin, strides) * size],
                    std::exchange(from, from + size), size);
      });
    }
    loans_.pop_front();
  }

  std::vector<TensorTarget> targets;
  std::deque<std::string> memory;
  uint64_t most_on_loan = 0;
  LoadStats stats;
  std::optional<Error> error;

 private:
  const FakeCheckpoint& checkpoint_;
  std::deque<std::vector<std::byte>> loans_;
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
