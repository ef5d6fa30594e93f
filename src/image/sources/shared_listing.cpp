#include "image/sources/shared_listing.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "base/digest.h"
#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/version.h"

namespace headrace::image {
namespace {

/// Empty for shards that are local, have no version, or have URLs that may hold secrets.
std::string listing_name(const std::vector<Shard>& shards, const SourceOptions& options) {
  std::string description;
  const auto add = [&](std::string_view text) {
    description += fmt::format("{}:{}", text.size(), text);
  };
  for (const Shard& shard : shards) {
    const Store& store = *shard.location.store;
    const bool plain_url = shard.url.starts_with("hf://") || shard.url == shard.location.url();
    if (!store.capabilities().remote || shard.version.empty() || !plain_url) return "";
    add(fmt::format("{} {} {} {}", store.identity(shard.location.key), shard.url, shard.size,
                    shard.version));
  }
  add(fmt::format("{} {} {}", version(), options.limit.value_or(UINT64_MAX),
                  options.fields.size()));
  add(options.url_column);
  add(options.image_column);
  add(options.label_column);
  for (const std::string& name : options.fields) add(name);
  for (const std::string& name : options.classes) add(name);
  return sha256_hex(bytes_of(description));
}

/// Listings take room, and those of shards that have changed are never read again.
void remove_old_listings(const std::string& folder) {
  namespace fs = std::filesystem;
  const auto oldest = fs::file_time_type::clock::now() - std::chrono::days(30);
  std::error_code ignored;
  for (fs::directory_iterator at(folder, ignored), end; at != end; at.increment(ignored)) {
    const bool ours = at->path().stem().string().size() == ManifestReader::kDigestLength;
    if (ours && at->last_write_time(ignored) < oldest) fs::remove(at->path(), ignored);
  }
}

}  // namespace

std::shared_ptr<const Dataset> list_once_on_host(
    const std::vector<Shard>& shards, const SourceOptions& options, const IoContext& io,
    const std::function<std::shared_ptr<const Dataset>()>& list) {
  const std::string name = options.listings_folder.empty() ? "" : listing_name(shards, options);
  if (name.empty()) return list();
  const std::string path = options.listings_folder + '/' + name;
  std::error_code ignored;
  std::filesystem::create_directories(options.listings_folder, ignored);
  const FileDescriptor lock(open((path + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!lock) return list();
  // Unlike flock's, this lock is not kept by a child that is forked meanwhile.
  constexpr double kPollSeconds = 0.05;
  while (lockf(lock.get(), F_TLOCK, 0) != 0 && (errno == EAGAIN || errno == EACCES)) {
    sleep_for(kPollSeconds, io.stop);
  }
  try {
    if (std::filesystem::exists(path, ignored)) {
      return parse_manifest(read_file(path, SIZE_MAX), {.stores = options.stores});
    }
  } catch (const Error& error) {
    log_at(LogLevel::kInfo, "listing the shards again: {}", error.what());
  }
  std::shared_ptr<const Dataset> dataset = list();
  try {
    remove_old_listings(options.listings_folder);
    write_file(path, dataset->manifest());
  } catch (const Error& error) {
    log_at(LogLevel::kInfo, "the listing of the shards is not kept: {}", error.what());
  }
  return dataset;
}

}  // namespace headrace::image
