#include "image/bulk.h"

#include "base/cpu_quota.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/per_process.h"
#include "image/buffer_pool.h"
#include "image/dataset.h"
#include "image/decoder.h"
#include "store/operations.h"

namespace headrace::image {
namespace {

struct OutputPool : BufferPool {
  OutputPool() : BufferPool(512 * kMiB) {}
};

constinit PerProcess<OutputPool> output_pool;

}  // namespace

std::vector<std::string> fetch_all(const std::vector<std::string>& urls, const StoreSet& stores,
                                   const IoContext& io) {
  struct Group {
    std::shared_ptr<Store> store;
    std::vector<ReadRequest> requests;
    std::vector<size_t> places;
  };
  std::vector<Group> groups;
  std::map<Store*, size_t> group_of;
  for (size_t i = 0; i < urls.size(); ++i) {
    Location location = stores.open(urls[i]);
    const auto [entry, is_new] = group_of.emplace(location.store.get(), groups.size());
    if (is_new) groups.push_back({location.store});
    groups[entry->second].requests.push_back({std::move(location.key)});
    groups[entry->second].places.push_back(i);
  }
  constexpr int kStoresAtOnce = 64;
  std::vector<std::string> contents(urls.size());
  parallel_for(groups.size(), kStoresAtOnce, [&](size_t g) {
    Group& group = groups[g];
    auto results = read_many(*group.store, std::move(group.requests), kMaxImageBytes, io);
    for (size_t i = 0; i < results.size(); ++i) {
      contents[group.places[i]] = std::move(results[i].bytes);
    }
  });
  return contents;
}

std::shared_ptr<Buffer> decode_all(std::span<const std::string_view> images,
                                   std::span<const uint64_t> seeds, const Transform& transform,
                                   int threads, const std::stop_token& stop) {
  transform.validate();
  if (seeds.size() != images.size()) {
    fail(ErrorKind::kUsage, "{} indices for {} images", seeds.size(), images.size());
  }
  if (threads < 0) fail(ErrorKind::kUsage, "threads is {}; give 1 or more", threads);
  if (threads == 0) threads = usable_cores();
  const size_t image_bytes = transform.image_bytes();
  std::shared_ptr<Buffer> output = output_pool->take_at_least(images.size() * image_bytes);
  std::atomic<size_t> next = 0;
  parallel_for(std::min<size_t>(threads, images.size()), threads, [&](size_t) {
    Decoder decoder(transform);
    for (size_t i = next++; i < images.size(); i = next++) {
      throw_if_stopped(stop);
      try {
        decoder.decode(bytes_of(images[i]), seeds[i], BatchRow{output->data(), images.size(), i});
      } catch (const Error& error) {
        next = images.size();
        fail(error.kind(), "image {}: {}", i, error.what());
      }
    }
  });
  return output;
}

}  // namespace headrace::image
