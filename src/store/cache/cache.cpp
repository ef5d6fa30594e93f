#include "store/cache/cache.h"

#include <array>
#include <cstring>
#include <mutex>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "store/store_threads.h"

namespace headrace {
namespace {

/// An entry is held in memory whole, to be checked before any of it is believed.
constexpr uint64_t kMaxCachedRead = 256 * kMiB;

/// Leaves out the parameters with which S3, GCS and CloudFront sign a URL, since they differ each
/// time that the same object is signed for.
std::string without_signature(std::string identity) {
  const size_t mark = identity.find('?');
  if (mark == std::string::npos) return identity;
  constexpr auto kSigning = std::to_array<std::string_view>(
      {"X-Amz-", "X-Goog-",
       "Signature=", "Expires=", "AWSAccessKeyId=", "GoogleAccessId=", "Key-Pair-Id=", "Policy="});
  std::vector<std::string> parameters = split(identity.substr(mark + 1), '&');
  if (!identity.starts_with("http") || identity.find("Signature=", mark) == std::string::npos) {
    return identity;
  }
  std::erase_if(parameters, [&](const std::string& parameter) {
    return std::ranges::any_of(kSigning, [&](auto start) { return parameter.starts_with(start); });
  });
  return identity.substr(0, mark + 1) + join(parameters, "&");
}

}  // namespace

/// One read: a look into the folder, perhaps a question to the store, and then the entry's bytes
/// or the store's. It is the sink of its own requests, and touches the disk only on file threads.
class Cache::Read final : public ReadSink, public std::enable_shared_from_this<Read> {
 public:
  Read(Cache& cache, std::shared_ptr<Store> store, std::optional<uint64_t> listed_version,
       ReadRequest request, ReadSink& sink, IoContext io)
      : cache_(cache),
        store_(std::move(store)),
        listed_version_(listed_version),
        request_(std::move(request)),
        sink_(sink),
        io_(std::move(io)) {}

  void start() {
    self_ = shared_from_this();
    go_on_with(&Read::look_up);
  }

 private:
  void begin(const ObjectInfo& object, uint64_t length) override {
    object_ = object;
    if (asking_) return;
    sink_.begin(object, length);
    if (length <= kMaxCachedRead && (replaces_ || cache_.folder_.has_room(length))) {
      copy_.emplace(length);
    }
  }
  size_t room(size_t wanted, const Wake& wake) override {
    return asking_ ? wanted : sink_.room(wanted, wake);
  }
  MutableBytes next_destination() override {
    return asking_ ? MutableBytes() : sink_.next_destination();
  }
  void write(Bytes bytes) override {
    if (asking_) return;
    if (copy_) std::memcpy(copy_->data() + done_, bytes.data(), bytes.size());
    done_ += bytes.size();
    sink_.write(bytes);
  }
  void finish(std::exception_ptr error) noexcept override {
    if (error || !(asking_ || copy_)) return end(std::move(error));
    go_on_with(asking_ ? &Read::compare_versions : &Read::keep);
  }

  /// A step ends the read, hands it on or throws.
  void go_on_with(void (Read::*step)()) noexcept {
    try {
      run_on_file_thread([self = shared_from_this(), step] {
        try {
          throw_if_stopped(self->io_.stop);
          (*self.*step)();
        } catch (...) {
          self->end(std::current_exception());
        }
      });
    } catch (...) {
      end(std::current_exception());
    }
  }

  void end(std::exception_ptr error) noexcept {
    const std::shared_ptr<Read> self = std::move(self_);
    sink_.finish(std::move(error));
  }

  void look_up() {
    name_ = cache::Folder::name_for(fmt::format("{} {} {}", request_.offset,
                                                request_.length.value_or(0),
                                                without_signature(store_->identity(request_.key))));
    cache::Found found = cache_.folder_.find(name_);
    replaces_ = found.takes_room;
    asked_at_ = cache::Time::clock::now();
    if (!found.entry) return fetch();
    entry_ = std::move(*found.entry);
    entry_memory_ = std::move(found.memory);
    if (!request_.version.empty()) return request_.version == entry_.version ? serve() : fetch();
    if (entry_.confirmed >= cache_.opened_ && entry_.confirmed <= asked_at_) return serve();
    if (entry_.version.empty()) return fetch();
    if (listed_version_ == hash_text(entry_.version)) return serve();
    // Unlike `stat`, a read holds no thread while it waits.
    asking_ = true;
    store_->read({.key = request_.key, .length = 1}, *this, io_);
  }

  void compare_versions() {
    asking_ = false;
    if (object_.version != entry_.version || object_.size != entry_.object_size) return fetch();
    cache_.folder_.confirm(name_, asked_at_);
    serve();
  }

  void fetch() {
    ++cache_.misses_;
    entry_memory_ = Buffer();
    store_->read(request_, *this, io_);
  }

  void keep() {
    if (copy_)
      cache_.folder_.put(name_, {object_.size, object_.version, copy_->bytes(), asked_at_});
    end(nullptr);
  }

  void serve() {
    ++cache_.hits_;
    wake_ = [weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->wake();
    };
    on_stop_.emplace(io_.stop, wake_);
    sink_.begin({request_.key, entry_.object_size, entry_.version}, entry_.bytes.size());
    hand_over();
  }

  void hand_over() {
    while (done_ < entry_.bytes.size()) {
      const Bytes rest = entry_.bytes.subspan(done_);
      const size_t count = std::min(sink_.room(rest.size(), wake_), rest.size());
      if (count > 0) {
        sink_.write(rest.first(count));
        done_ += count;
      } else if (pause()) {
        return;
      }
      throw_if_stopped(io_.stop);
    }
    end(nullptr);
  }

  /// False if the wake has come already.
  bool pause() {
    const std::lock_guard lock(mutex_);
    paused_ = !std::exchange(woken_, false);
    return paused_;
  }

  void wake() {
    std::unique_lock lock(mutex_);
    woken_ = !paused_;
    if (!std::exchange(paused_, false)) return;
    lock.unlock();
    go_on_with(&Read::hand_over);
  }

  Cache& cache_;
  const std::shared_ptr<Store> store_;
  const std::optional<uint64_t> listed_version_;
  const ReadRequest request_;
  ReadSink& sink_;
  const IoContext io_;
  std::shared_ptr<Read> self_;  ///< Until it ends.

  std::string name_;
  cache::Entry entry_;
  Buffer entry_memory_;
  bool replaces_ = false;
  cache::Time asked_at_;
  bool asking_ = false;  ///< Whether the request under way is only for the version.
  ObjectInfo object_;
  std::optional<Buffer> copy_;
  uint64_t done_ = 0;

  std::mutex mutex_;
  bool paused_ = false;
  bool woken_ = false;
  Wake wake_;
  std::optional<std::stop_callback<Wake>> on_stop_;
};

class Cache::View final : public Store {
 public:
  View(Cache& cache, std::shared_ptr<Store> store, std::optional<uint64_t> listed_version)
      : cache_(cache), store_(std::move(store)), listed_version_(listed_version) {}

  void read(ReadRequest request, ReadSink& sink, const IoContext& io) override {
    std::make_shared<Read>(cache_, store_, listed_version_, std::move(request), sink, io)->start();
  }

  StoreCapabilities capabilities() const override { return store_->capabilities(); }
  std::string url(std::string_view key) const override { return store_->url(key); }
  std::string identity(std::string_view key) const override { return store_->identity(key); }
  std::optional<ObjectInfo> stat(const std::string& key, const IoContext& io) override {
    return store_->stat(key, io);
  }
  std::optional<Checksum> checksum(const ObjectInfo& object, const IoContext& io) override {
    return store_->checksum(object, io);
  }
  ListPage list(const ListRequest& request, const IoContext& io) override {
    return store_->list(request, io);
  }
  std::unique_ptr<ObjectWriter> write(const std::string& key, const WriteOptions& options,
                                      const IoContext& io) override {
    return store_->write(key, options, io);
  }
  void remove(const std::string& key, const IoContext& io) override { store_->remove(key, io); }

 private:
  Cache& cache_;
  const std::shared_ptr<Store> store_;
  const std::optional<uint64_t> listed_version_;
};

std::shared_ptr<Store> Cache::wrap(std::shared_ptr<Store> store,
                                   std::optional<uint64_t> listed_version) {
  return std::make_shared<View>(*this, std::move(store), listed_version);
}

}  // namespace headrace
