#include <gmock/gmock.h>

#include <numeric>
#include <set>

#include "base/parallel.h"
#include "support/errors.h"
#include "tensor/load/budget.h"
#include "tensor/load/pace.h"
#include "tensor/load_support.h"
#include "tensor/plan_summary.h"

namespace headrace::test {
namespace {

using testing::HasSubstr;

Box random_box(const Shape& shape, Random& random) {
  Box box = Box::whole(shape);
  for (size_t d = 0; d < shape.size(); ++d) {
    if (random.below(2) == 0 || shape[d] == 0) continue;
    box.origin[d] = random.below(shape[d]);
    box.shape[d] = 1 + random.below(shape[d] - box.origin[d]);
  }
  return box;
}

/// Row-major, or else permuted, padded and expanded.
Shape random_strides(const Shape& shape, Random& random) {
  if (random.below(3) != 0) return row_major_strides(shape);
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[random.below(i)]);
  Shape strides(shape.size());
  int64_t stride = 1 + random.below(2);
  for (const size_t d : order) {
    if (random.below(8) == 0) continue;
    strides[d] = stride;
    stride = stride * shape[d] + random.below(3);
  }
  return strides;
}

/// Tensors of up to about `elements` elements, in chunks over several objects; some are aliases.
FakeCheckpoint random_checkpoint(Random& random, uint64_t elements) {
  FakeCheckpoint checkpoint;
  checkpoint.store->traits.remote = random.below(2) == 0;
  for (int count = 1 + random.below(6); count > 0; --count) {
    TensorInfo tensor{std::array{DType::kU8, DType::kBF16, DType::kF32}[random.below(3)]};
    tensor.shape.resize(random.below(5));
    for (int64_t& size : tensor.shape) {
      size = 1 + random.below(std::pow(elements, 1.0 / tensor.shape.size()));
    }
    std::vector<Box> boxes{Box::whole(tensor.shape)};
    for (int cuts = tensor.shape.empty() ? 0 : random.below(4); cuts > 0; --cuts) {
      Box& box = boxes[random.below(boxes.size())];
      const size_t d = random.below(box.shape.size());
      if (box.shape[d] < 2) continue;
      Box rest = box;
      box.shape[d] = 1 + random.below(box.shape[d] - 1);
      rest.origin[d] += box.shape[d];
      rest.shape[d] -= box.shape[d];
      boxes.push_back(rest);
    }
    for (const Box& box : boxes) {
      StoredChunk chunk{box, static_cast<uint32_t>(random.below(3))};
      chunk.strides = random_strides(box.shape, random);
      const int64_t last = element_offset(box.shape, Shape(box.shape.size(), 1), chunk.strides);
      chunk.offset =
          checkpoint.grow(chunk.object, (last + 1) * bits_of(tensor.dtype) / 8 + random.below(9));
      tensor.chunks.push_back(chunk);
    }
    checkpoint.index.tensors[std::to_string(count)] = tensor;
    if (random.below(5) == 0) checkpoint.index.tensors["tied" + std::to_string(count)] = tensor;
  }
  return checkpoint;
}

LoadOptions random_options(Random& random, uint64_t elements) {
  LoadOptions options{.memory_budget = kMiB};
  if (random.below(2) == 0) options.over_read_limit = 1 + random.below(3) * random.uniform();
  if (random.below(2) == 0) options.read_size = 1 + elements / 50 + random.below(elements);
  if (random.below(2) == 0) options.requests_in_flight = 1 + random.below(4);
  return options;
}

void want_random_boxes(const FakeCheckpoint& checkpoint, Rank& rank, Random& random) {
  const uint64_t staged_in_four = random.below(5);
  for (const auto& [name, tensor] : checkpoint.index.tensors) {
    for (int count = random.below(3); count > 0; --count) {
      rank.want(name, random_box(tensor.shape, random), random.below(4) < staged_in_four,
                random.below(2) == 0);
    }
  }
}

bool reads_a_byte_twice(std::vector<ReadRequest> requests) {
  std::ranges::sort(requests, {},
                    [](const auto& each) { return std::pair(each.key, each.offset); });
  return std::ranges::adjacent_find(requests, [](const auto& a, const auto& b) {
           return a.key == b.key && a.offset + *a.length > b.offset;
         }) != requests.end();
}

TEST(Load, EqualsNaiveSlicingAndReadsEachByteOnce) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    // Some loads overflow the pools and a round several times.
    const uint64_t elements = seed % 20 == 0 ? 400'000 : 2000;
    const FakeCheckpoint checkpoint = random_checkpoint(random, elements);
    std::deque<Rank> ranks;
    for (int count = 1 + random.below(5); count > 0; --count) {
      want_random_boxes(checkpoint, ranks.emplace_back(checkpoint), random);
    }
    const int ranks_per_host = 1 + random.below(ranks.size());
    LoadOptions options = random_options(random, elements);
    if (elements > 2000) options.over_read_limit.reset();
    load_together(checkpoint, ranks, options, ranks_per_host, ranks_per_host < std::ssize(ranks));
    for (const Rank& rank : ranks) {
      ASSERT_FALSE(rank.error) << rank.error->what();
      ASSERT_TRUE(rank.holds_its_slices());
    }
    // Each host reads its own local files.
    if (!checkpoint.store->traits.remote && ranks_per_host < std::ssize(ranks)) continue;
    ASSERT_FALSE(reads_a_byte_twice(checkpoint.store->requests));
  }
}

TEST(Load, KeepsToTheOverReadLimitAndTheReadSize) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    FakeCheckpoint checkpoint;
    Rank rank(checkpoint);
    std::set<std::pair<std::string, Shape>> needed;
    for (const std::string name : {"a", "b", "c"}) {
      checkpoint.add(name, DType::kU8, {5, 7, 9});
      for (int count = random.below(3); count > 0; --count) {
        rank.want(name, random_box({5, 7, 9}, random));
        for_each_element(rank.targets.back().box,
                         [&](const Shape& at) { needed.emplace(name, at); });
      }
    }
    const LoadOptions options{1 + random.below(3) * random.uniform(), 1 + random.below(200)};
    const LoadStats stats = load_tensors(checkpoint, rank.targets, options, {}, {});
    ASSERT_TRUE(rank.holds_its_slices());
    ASSERT_LE(stats.bytes_read, *options.over_read_limit * needed.size());
    for (const ReadRequest& each : checkpoint.store->requests)
      ASSERT_LE(each.length, options.read_size);
  }
}

/// A few layers, and ranks that want their shards of them.
struct ShardedModel {
  ShardedModel(const std::string& sharding, int count, bool staged = false) {
    for (const std::string layer : {"0", "1"}) {
      checkpoint.add(layer + ".norm", DType::kF32, {256});
      checkpoint.add(layer + ".up_proj", DType::kC128, {256, 256});
    }
    spec = resolve_sharding(sharding, checkpoint.index, count);
    for (int rank = 0; rank < count; ++rank) {
      ranks.emplace_back(checkpoint);
      for (const auto& [name, each] : spec) ranks.back().want(name, each.box_of(rank), staged);
    }
  }

  uint64_t size() const { return checkpoint.index.objects[0].size; }

  FakeCheckpoint checkpoint;
  ShardingSpec spec;
  std::deque<Rank> ranks;
};

TEST(Load, ReadsWhatThePlanSummarySays) {
  for (const std::string sharding : {"replicated", "fsdp", "tp-inner"}) {
    for (const int ranks_per_host : {1, 3, 4}) {
      for (const LoadOptions& options : {LoadOptions{}, LoadOptions{.over_read_limit = 1}}) {
        SCOPED_TRACE(sharding + " " + std::to_string(ranks_per_host));
        ShardedModel model(sharding, 4);
        load_together(model.checkpoint, model.ranks, options, ranks_per_host, false);
        const PlanSummary plan =
            summarize_plan(model.checkpoint.index, model.spec, {4, ranks_per_host}, options);
        EXPECT_EQ(plan.bytes_read, model.checkpoint.store->bytes_requested());
        EXPECT_EQ(plan.num_reads, model.checkpoint.store->requests.size());
        uint64_t exchanged = 0;
        for (const Rank& rank : model.ranks) exchanged += rank.stats.bytes_exchanged;
        EXPECT_NEAR(plan.bytes_exchanged, exchanged, 0.01 * model.size());
        if (ranks_per_host == 4) {
          EXPECT_EQ(plan.bytes_read, model.size());
        }
      }
    }
  }
}

TEST(Load, RanksSplitSharedReadsEvenlyAndStageWithinTheBudget) {
  for (const int ranks_per_host : {1, 2, 4}) {
    ShardedModel model("replicated", 4, true);
    load_together(model.checkpoint, model.ranks, {.read_size = 16 * kKiB, .memory_budget = kMiB},
                  ranks_per_host, true);
    for (const Rank& rank : model.ranks) {
      EXPECT_TRUE(rank.holds_its_slices());
      EXPECT_NEAR(rank.stats.bytes_read, model.size() / 4.0, model.size() / 50.0);
      EXPECT_EQ(rank.stats.bytes_read + rank.stats.bytes_exchanged, model.size());
      EXPECT_LE(rank.bytes_lent, kMiB / 3);
    }
  }
}

/// Waits, now and then, for up to a millisecond.
void dawdle(Random& random) {
  if (random.below(4) == 0) sleep_for(random.uniform() / 1000, {});
}

TEST(Load, EndsUnderAnyScheduleWithTheSmallestBudget) {
  for (uint64_t seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    ShardedModel model(std::array{"replicated", "fsdp", "tp-inner"}[seed % 3], 4);
    for (Rank& rank : model.ranks) {
      for (TensorTarget& target : rank.targets) target.staged = target.flat = random.below(4) != 0;
      rank.stagers = 1 + static_cast<int>(random.below(3));
      if (rank.stagers > 1) continue;
      rank.before_commit = [own = Random(random.below(1000))]() mutable { dawdle(own); };
    }
    model.checkpoint.store->between_pieces = [](const ReadRequest&, Random& own) { dawdle(own); };
    const LoadOptions options{.read_size = 20'000 + random.below(200'000),
                              .requests_in_flight = 1 + random.below(64),
                              .memory_budget = kMiB};
    const int ranks_per_host = 1 + random.below(4);
    load_together(model.checkpoint, model.ranks, options, ranks_per_host, ranks_per_host < 4);
    for (const Rank& rank : model.ranks) {
      ASSERT_FALSE(rank.error) << rank.error->what();
      ASSERT_TRUE(rank.holds_its_slices());
    }
    ASSERT_EQ(model.checkpoint.store->bytes_requested(), model.size());
  }
}

TEST(Load, OneStuckRequestHoldsUpOnlyItself) {
  for (const int ranks_per_host : {1, 2}) {
    ShardedModel model("replicated", 2, true);
    std::atomic<uint64_t> started = 0;
    MemoryStore& store = *model.checkpoint.store;
    const LoadOptions options{.read_size = 64 * kKiB, .memory_budget = kMiB};
    const uint64_t reads =
        summarize_plan(model.checkpoint.index, model.spec, {2, 2}, options).num_reads;
    store.before_read = [&](const IoContext&) { ++started; };
    // The first read keeps its block until all others, twice the budget, have had their turn.
    store.between_pieces = [&](const ReadRequest& request, Random&) {
      while (request.offset == 0 && started < reads) sleep_for(0.001, {});
    };
    load_together(model.checkpoint, model.ranks, options, ranks_per_host, ranks_per_host < 2);
    for (const Rank& rank : model.ranks) EXPECT_TRUE(rank.holds_its_slices());
  }
}

TEST(Load, AsksForMoreBytesThanTheBudgetAndSendsOneTileForEachBlock) {
  FakeCheckpoint checkpoint;
  checkpoint.add("w", DType::kC128, {1000, 500});
  Rank rank(checkpoint);
  rank.want("w", Box::whole({1000, 500}), true, true);
  std::atomic<int> started = 0;
  checkpoint.store->before_read = [&](const IoContext&) {
    for (++started; started < 4;) sleep_for(0.001, {});
  };
  const LoadOptions options{.read_size = 2'000'000, .requests_in_flight = 4, .memory_budget = kMiB};
  const LoadStats stats = load_tensors(checkpoint, rank.targets, options, {}, {}, {&rank});
  EXPECT_TRUE(rank.holds_its_slices());
  EXPECT_EQ(stats.peak_bytes_in_flight, 8'000'000);
  EXPECT_LE(rank.bytes_lent, kMiB * 3 / 4);
  EXPECT_LE(rank.tiles_taken, 8'000'000 / (64 * kKiB) + 4);
}

TEST(Budget, RepliesThatWaitForTheRelayLeaveTheKernelRoomForIt) {
  const auto requests = [](bool relays, uint64_t host_memory, const LoadOptions& options = {}) {
    const ReadPolicy policy(options, {.store = {.remote = true}, .host_ranks = 2, .hosts = 2});
    const loading::Workload work{.relays = relays, .reads = 10'000, .read_size = 8 * kMiB};
    return loading::Budget(policy, work, host_memory).requests;
  };
  EXPECT_EQ(requests(true, 20 * kGiB), 16);
  EXPECT_EQ(requests(true, kGiB), 4);
  EXPECT_EQ(requests(true, 1024 * kGiB), 224);
  EXPECT_EQ(requests(false, 20 * kGiB), 224);
  EXPECT_EQ(requests(true, 20 * kGiB, {.requests_in_flight = 100}), 100);
}

TEST(Pace, ShedsRequestsOnlyWhileTheLinkStarvesThem) {
  loading::Pace pace(224);
  for (int i = 0; i < 500; ++i) pace.observe(16 * kMiB, 16, 0.2);
  EXPECT_EQ(pace.limit(), 224) << "a long way, not a slow link";
  for (int i = 0; i < 500; ++i) pace.observe(16 * kMiB, 16.0 * kMiB * pace.limit() / 125e6, 0.03);
  EXPECT_NEAR(pace.limit(), 62, 2);
  for (int i = 0; i < 500; ++i) pace.observe(16 * kMiB, 0.2, 0.03);
  EXPECT_EQ(pace.limit(), 224);
}

TEST(Load, AsksOnceForEachObjectOfAServerWithoutRanges) {
  ShardedModel model("tp-inner", 2);
  model.checkpoint.store->traits.ranges = false;
  load_together(model.checkpoint, model.ranks, {.memory_budget = kMiB}, 2, false);
  EXPECT_EQ(model.checkpoint.store->requests.size(), 2);
  EXPECT_TRUE(model.ranks[1].holds_its_slices());
}

TEST(Load, FillsAStridedDestination) {
  FakeCheckpoint checkpoint;
  checkpoint.add("w", DType::kU8, {2, 3});
  checkpoint.store->objects["0"] = "abcdef";
  std::string memory(8, '.');
  const TensorTarget target{
      "w", {{0, 1}, {2, 2}}, reinterpret_cast<std::byte*>(memory.data()), {1, 4}};
  load_tensors(checkpoint, {&target, 1}, {}, {}, {});
  EXPECT_EQ(memory, "be..cf..");
}

TEST(Load, CutsPackedTypesOnlyBetweenBytes) {
  FakeCheckpoint checkpoint;
  checkpoint.add("w", DType::kF4, {2, 6});
  checkpoint.store->objects["0"] = "abcdef";
  Rank rank(checkpoint);
  rank.want("w", {{0, 2}, {2, 4}});
  load_tensors(checkpoint, rank.targets, {}, {}, {});
  EXPECT_EQ(rank.memory[0], "bcef");
  rank.want("w", {{0, 1}, {2, 4}});
  EXPECT_FAILS(load_tensors(checkpoint, rank.targets, {}, {}, {}), kUsage, "inside a byte");
}

TEST(Load, NamesWhatIsWrong) {
  FakeCheckpoint checkpoint;
  checkpoint.add("w", DType::kU8, {4});
  std::string memory(8, '.');
  const auto load = [&](const std::string& name, const Box& box, const LoadOptions& options = {}) {
    const TensorTarget target{name, box, reinterpret_cast<std::byte*>(memory.data())};
    return load_tensors(checkpoint, {&target, 1}, options, {}, {});
  };
  EXPECT_EQ(load("w", {{4}, {0}}).num_reads, 0);
  EXPECT_FAILS(load("v", {{0}, {4}}), kNotFound, "tensor 'v'");
  EXPECT_FAILS(load("w", {{1}, {4}}), kUsage, "has shape [4]");
  EXPECT_FAILS(load("w", {{0}, {4}}, {.over_read_limit = 0.5}), kUsage, "over_read_limit");
  EXPECT_FAILS(load("w", {{0}, {4}}, {.memory_budget = 5}), kUsage, "memory_budget");
  checkpoint.store->objects["0"].pop_back();
  EXPECT_FAILS(load("w", {{0}, {4}}), kInvalidData, "cut off");
  checkpoint.index.tensors["w"].chunks[0].box.shape = {3};
  EXPECT_FAILS(load("w", {{0}, {4}}), kInvalidData, "do not cover");
}

TEST(Load, StopsWhenAsked) {
  ShardedModel model("replicated", 1);
  std::stop_source stop;
  model.checkpoint.store->before_read = [&](const IoContext& io) {
    stop.request_stop();
    sleep_for(600, io.stop);
  };
  EXPECT_FAILS(load_tensors(model.checkpoint, model.ranks[0].targets, {}, {}, {stop.get_token()}),
               kCancelled, "interrupted");
}

TEST(Load, AFailureAtAnyPointFailsEveryRankWithItsCause) {
  for (const int ranks_per_host : {1, 2, 4}) {
    for (const int failing_read : {0, 5, 30}) {
      ShardedModel model("tp-inner", 4, failing_read == 5);
      std::atomic<int> reads = 0;
      model.checkpoint.store->before_read = [&](const IoContext&) {
        if (reads++ == failing_read) fail(ErrorKind::kPermissionDenied, "refused");
      };
      load_together(model.checkpoint, model.ranks, {.read_size = 32 * kKiB, .memory_budget = kMiB},
                    ranks_per_host, ranks_per_host < 4);
      for (const Rank& rank : model.ranks) {
        ASSERT_TRUE(rank.error);
        EXPECT_EQ(rank.error->kind(), ErrorKind::kPermissionDenied);
        EXPECT_THAT(rank.error->what(), testing::EndsWith("refused"));
      }
    }
    ShardedModel model("fsdp", 4);
    model.ranks[3].targets[0].name = "absent";
    load_together(model.checkpoint, model.ranks, {}, ranks_per_host, ranks_per_host < 4);
    for (const Rank& rank : model.ranks)
      EXPECT_THAT(rank.error.value().what(), HasSubstr("absent"));
  }
}

TEST(Load, RanksThatDisagreeFailBeforeReading) {
  ShardedModel model("fsdp", 2);
  const auto expect_both_fail = [&](const Checkpoint& other, const LoadOptions& other_options,
                                    ErrorKind kind, std::string_view text) {
    const std::string id = random_token();
    parallel_for(2, 2, [&](size_t rank) {
      EXPECT_TRUE(fails_with(kind, text, [&] {
        load_tensors(rank == 0 ? model.checkpoint : other, model.ranks[rank].targets,
                     rank == 0 ? LoadOptions{} : other_options,
                     HostGroup{id, static_cast<int>(rank), 2}, {});
      }));
    });
  };
  Checkpoint replaced = model.checkpoint;
  replaced.index.objects[0].version = "newer";
  expect_both_fail(replaced, {}, ErrorKind::kChanged, "different files");
  expect_both_fail(model.checkpoint, {.read_size = 9}, ErrorKind::kUsage, "different load options");
  EXPECT_THAT(model.checkpoint.store->requests, testing::IsEmpty());
}

TEST(Load, GivesUpOnARankThatNeverCalls) {
  const FakeCheckpoint checkpoint;
  for (const int rank : {0, 1}) {
    EXPECT_FAILS(load_tensors(checkpoint, {}, {}, HostGroup{random_token(), rank, 2, 0.01}, {}),
                 kUnavailable, "not all 2 ranks");
  }
}

}  // namespace
}  // namespace headrace::test
