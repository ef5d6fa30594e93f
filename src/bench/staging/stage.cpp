#include "bench/staging/stage.h"

#include <filesystem>

#include "base/error.h"
#include "base/parallel.h"
#include "base/random.h"
#include "base/text.h"
#include "bench/staging/certificate.h"
#include "bench/support/usage.h"
#include "serve/profile.h"
#include "store/operations.h"

namespace headrace::bench {
namespace {

namespace fs = std::filesystem;

constexpr int kObjectsInFlight = 16;
/// The built-in store accepts any key.
constexpr const char* kDummyKey = "headrace";

bool is_remote_in_place(const std::string& source) {
  const std::string url = lowercase(source);
  return url.find("://") != std::string::npos && !url.starts_with("file://") &&
         !url.starts_with("hf://");
}

std::string store_name(const Case& point) { return lowercase(point.common.store); }

Placement placement_from_store(const Case& point) {
  const std::string store = store_name(point);
  if (store == "builtin" || store == "builtin-gcs") return Placement::kBuiltin;
  if (store == "local") return Placement::kLocal;
  if (store.find('/') == std::string::npos) {
    fail(ErrorKind::kUsage, "unknown store '{}'; {}", store,
         suggestion(store, {"builtin", "builtin-gcs", "local", "s3://BUCKET", "gs://BUCKET"}));
  }
  const Location location = open_location(point.common.store, point.store_options);
  if (!location.store->capabilities().write) {
    fail(ErrorKind::kUsage, "{}: cannot be written to; give `store` a bucket", location.url());
  }
  return Placement::kBucket;
}

serve::ServerOptions server_options(const Case& point) {
  serve::ServerOptions options;
  options.listeners = point.ranks() + 1;  // The last is the harness's.
  options.profile = point.common.profile;
  options.faults = point.common.faults;
  return options;
}

}  // namespace

Placement placement_of(const Case& point) {
  Placement placement = placement_from_store(point);
  if (is_remote_in_place(point.common.source)) {
    if (store_name(point) != "builtin") {
      fail(ErrorKind::kUsage,
           "a source in a bucket is read where it is; leave `store` out, or "
           "copy the source with `headrace prepare`");
    }
    placement = Placement::kInPlace;
  }
  if (placement == Placement::kBuiltin) {
    serve::check_options(server_options(point));
  } else if (point.common.profile != "loopback" || !point.common.faults.empty() ||
             point.common.tls) {
    fail(ErrorKind::kUsage,
         "`profile`, `faults` and `tls` belong to the built-in store, which this case does not "
         "use; leave them out");
  }
  if (placement != Placement::kLocal && point.common.page_cache == PageCache::kCold) {
    fail(ErrorKind::kUsage, "`page_cache: cold` needs `store: local`");
  }
  return placement;
}

Stage::Stage(const Case& point, Progress& progress, std::stop_token stop)
    : point_(point), progress_(progress), stop_(std::move(stop)), placement_(placement_of(point)) {
  const std::string buckets = work_.path() + "/buckets";
  fs::create_directories(buckets + "/scratch");
  if (placement_ == Placement::kLocal) scratch_root_ = buckets + "/scratch/";
  if (placement_ == Placement::kBucket) {
    scratch_root_ = open_location(point.common.store, point.store_options)
                        .child("headrace-" + random_token() + '/')
                        .url();
  }
  if (placement_ != Placement::kBuiltin) return;

  scratch_root_ = scheme() + "scratch/";
  serve::ServerOptions options = server_options(point);
  options.directory = buckets;
  options.mounts["source"] = work_.path() + "/source";
  fs::create_directory(options.mounts["source"]);
  if (point.common.tls) {
    options.tls_certificate = work_.path() + "/certificate.pem";
    options.tls_key = work_.path() + "/key.pem";
    write_loopback_certificate(options.tls_certificate, options.tls_key);
  }
  builtin_.emplace(options, stop_);
}

Stage::~Stage() {
  if (placement_ != Placement::kBucket || folders_made_ == 0) return;
  try {
    clear_scratch(scratch_root_);
  } catch (const std::exception& error) {
    progress_.say(fmt::format("Could not clean up; remove whatever is under {} yourself ({})",
                              scratch_root_, error.what()));
  }
}

std::string Stage::scheme() const {
  return store_name(point_) == "builtin-gcs" ? "gs://" : "s3://";
}

std::string Stage::description() const {
  switch (placement_) {
    case Placement::kInPlace:
      return "read in place";
    case Placement::kLocal:
      return fmt::format("local files, {} page cache",
                         point_.common.page_cache == PageCache::kCold ? "cold" : "warm");
    case Placement::kBucket:
      return "staged on " + open(point_.common.store).url();
    case Placement::kBuiltin:
      break;
  }
  const double dilation = serve::find_profile(point_.common.profile).dilation;
  const std::string dilated = fmt::format(
      "; time is dilated {0:g} times, so each rate stands for {0:g} times as much", dilation);
  return fmt::format("built-in {} store{}, {} profile (a model, not a real cloud{}){}",
                     scheme() == "gs://" ? "GCS" : "S3", point_.common.tls ? " over TLS" : "",
                     point_.common.profile, dilation > 1 ? dilated : "",
                     point_.common.faults.empty() ? "" : ", faults " + point_.common.faults);
}

std::string Stage::publish(const std::string& folder, const std::vector<std::string>& files) {
  const fs::path root = fs::absolute(folder);
  if (placement_ == Placement::kLocal) {
    for (const std::string& file : files) local_files_.push_back(root / file);
    return root / "";
  }
  if (placement_ == Placement::kBuiltin) {
    // Links expose these files and nothing else in the user's folder.
    const std::string name = fresh_name();
    for (const std::string& file : files) {
      const fs::path link = fs::path(work_.path()) / "source" / name / file;
      fs::create_directories(link.parent_path());
      fs::create_symlink(root / file, link);
    }
    return fmt::format("{}source/{}/", scheme(), name);
  }
  const Location source = open_location(root.string());
  const Location destination = open(make_scratch());
  const IoContext io{stop_};
  progress_.begin("Copying to " + destination.url(), files.size());
  parallel_for(files.size(), kObjectsInFlight, [&](size_t i) {
    const Location file = source.child(files[i]);
    const std::optional<ObjectInfo> object = file.store->stat(file.key, io);
    if (!object) fail(ErrorKind::kNotFound, "{}: no longer exists", file.url());
    copy_object(*file.store, *object, destination.child(files[i]),
                {.max_bytes_in_flight = 64 * kMiB}, io);
    progress_.advance(1);
  });
  return destination.url();
}

std::string Stage::make_scratch() {
  if (placement_ == Placement::kInPlace) {
    fail(ErrorKind::kUsage, "this case writes, so it needs a generated source and a `store`");
  }
  return scratch_root_ + fresh_name() + '/';
}

void Stage::clear_scratch(const std::string& url) {
  // No stop token: cleaning up is what must still happen after Ctrl-C.
  const Location folder = open(url);
  if (!folder.store->capabilities().remote) {
    fs::remove_all(folder.key);
    return;
  }
  const ListPage listing = list_all(*folder.store, {.prefix = folder.folder()}, {});
  parallel_for(listing.objects.size(), 4 * kObjectsInFlight,
               [&](size_t i) { folder.store->remove(listing.objects[i].key, {}); });
}

Location Stage::open(const std::string& url) const {
  return open_location(url, builtin_ ? listener_options(point_.ranks()) : storage_options(0));
}

StorageOptions Stage::listener_options(int listener) const {
  StorageOptions options{{"endpoint_url", builtin_->endpoint(listener)}};
  // The user's address and credentials are for another store; the client's behaviour is not.
  for (const auto& option : point_.store_options) {
    const std::string name = lowercase(trim(option.first));
    if (name == "hedge" || name == "timeout") options.insert(option);
  }
  if (point_.common.tls) options["ca_bundle"] = work_.path() + "/certificate.pem";
  if (scheme() == "gs://") {
    options["anonymous"] = "true";
  } else {
    options.insert(
        {{"access_key_id", kDummyKey}, {"secret_access_key", kDummyKey}, {"region", "us-east-1"}});
  }
  return options;
}

StorageOptions Stage::storage_options(int rank) const {
  if (builtin_) return listener_options(rank % point_.ranks());
  if (placement_ == Placement::kLocal) return {};
  return placement_ == Placement::kInPlace ? point_.source_options : point_.store_options;
}

EnvironmentChanges Stage::environment(int rank) const {
  EnvironmentChanges changes{{"RAY_USAGE_STATS_ENABLED", "0"}};
  if (!builtin_) return changes;
  const std::string endpoint = builtin_->endpoint(rank % point_.ranks());
  changes.insert({
      {"AWS_ENDPOINT_URL", endpoint},
      {"AWS_ENDPOINT_URL_S3", endpoint},
      {"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", ""},
      {"AWS_ACCESS_KEY_ID", kDummyKey},
      {"AWS_SECRET_ACCESS_KEY", kDummyKey},
      {"AWS_SESSION_TOKEN", ""},
      {"AWS_PROFILE", ""},
      {"AWS_REGION", "us-east-1"},
      {"AWS_DEFAULT_REGION", "us-east-1"},
      {"AWS_EC2_METADATA_DISABLED", "true"},
      {"STORAGE_EMULATOR_HOST", endpoint},
      {"NO_GCE_CHECK", "true"},
      {"no_proxy", "127.0.0.1"},
      {"NO_PROXY", "127.0.0.1"},
  });
  if (point_.common.tls) {
    for (const char* name : {"AWS_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"}) {
      changes[name] = work_.path() + "/certificate.pem";
    }
  }
  return changes;
}

std::string Stage::make_workdir() {
  std::string folder = fmt::format("{}/arm-{}", work_.path(), random_token());
  fs::create_directory(folder);
  return folder;
}

std::optional<std::vector<serve::Meter>> Stage::meters() {
  if (!builtin_) return std::nullopt;
  std::vector<serve::Meter> all = builtin_->meters();
  all.pop_back();
  return all;
}

std::vector<std::vector<RequestRecord>> Stage::take_requests() {
  std::vector<std::vector<RequestRecord>> all = builtin_->take_requests();
  all.pop_back();
  return all;
}

void Stage::prepare_page_cache() const {
  if (point_.common.page_cache != PageCache::kCold) return;
  for (const std::string& file : local_files_) evict_from_page_cache(file);
  for (const auto& entry : fs::recursive_directory_iterator(scratch_root_)) {
    if (entry.is_regular_file()) evict_from_page_cache(entry.path());
  }
}

}  // namespace headrace::bench
