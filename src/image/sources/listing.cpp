#include "image/sources/listing.h"

#include <algorithm>
#include <cctype>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "base/parallel.h"
#include "base/random.h"
#include "store/unfinished.h"

namespace headrace::image {
namespace {

constexpr size_t kRemoteThreads = 64;
constexpr size_t kMaxFolderRanges = 4 * kRemoteThreads;
constexpr size_t kMaxGuesses = 16;

/// The keys above `after`, up to and including `last`. An empty `last` is no bound.
struct KeyRange {
  std::string after;
  std::string last;

  bool splits_at(const std::string& key) const {
    return key > after && (last.empty() || key < last);
  }
};

/// Guesses keys that lie whole pages past `page`, by counting on in the characters where its keys
/// vary: after img_0000 to img_0999 come img_1, img_2 and so on. A poor guess costs one request.
std::vector<std::string> guess_boundaries(const std::vector<ObjectInfo>& page, size_t prefix_length,
                                          const KeyRange& rest) {
  const std::string& first = page.front().key;
  const std::string& last = page.back().key;
  const size_t varying =
      std::mismatch(first.begin(), first.end(), last.begin(), last.end()).first - first.begin();
  std::set<char> alphabet;
  for (const ObjectInfo& object : page) {
    for (const char c : object.key.substr(varying, 2)) {
      if (c > 0 && std::isalnum(c) != 0) alphabet.insert(c);
    }
  }
  std::vector<std::string> guesses;
  for (size_t at = std::max(varying, prefix_length + 1); at > prefix_length && guesses.empty();) {
    // Part of a multi-byte character would not be a valid key.
    if (static_cast<signed char>(last[--at]) < 0) continue;
    for (const char c : alphabet) {
      std::string guess = last.substr(0, at) + c;
      if (rest.splits_at(guess) && guesses.size() < kMaxGuesses)
        guesses.push_back(std::move(guess));
    }
  }
  return guesses;
}

class Listing {
 public:
  Listing(const Location& folder, std::string_view start, const IoContext& io)
      : store_(*folder.store),
        folder_length_(folder.folder().size()),
        prefix_(folder.folder().append(start)),
        io_(io),
        threads_(store_.capabilities().remote ? kRemoteThreads : available_cores()) {}

  std::vector<ListedRun> run() && {
    const ListPage page = store_.list({.prefix = prefix_}, io_);
    add(page, {}, runs_[""]);
    if (!page.next_page_token.empty()) {
      const KeyRange rest{page.objects.empty() ? "" : page.objects.back().key};
      enqueue(rest, folder_boundaries(page, rest));
      parallel_for(threads_, static_cast<int>(threads_), [this](size_t) { work(); });
    }
    std::vector<ListedRun> runs;
    runs.reserve(runs_.size());
    for (auto& [after, run] : runs_) runs.push_back(std::move(run));
    return runs;
  }

 private:
  /// Class folders are exact boundaries. Small ones are grouped into about a page.
  std::vector<std::string> folder_boundaries(const ListPage& first_page, const KeyRange& rest) {
    std::vector<std::string> folders;
    for (ListRequest request{.prefix = prefix_, .recursive = false};;) {
      ListPage page = store_.list(request, io_);
      folders.insert(folders.end(), page.folders.begin(), page.folders.end());
      if (page.next_page_token.empty() || page.objects.size() > page.folders.size()) break;
      request.page_token = std::move(page.next_page_token);
    }
    const size_t passed = std::erase_if(folders, [&](auto& key) { return !rest.splits_at(key); });
    const size_t step = std::max({passed, folders.size() / kMaxFolderRanges, size_t{2}}) - 1;
    std::vector<std::string> boundaries;
    for (size_t i = step - 1; i < folders.size(); i += step) boundaries.push_back(folders[i]);
    if (boundaries.empty()) return guesses(first_page, rest);
    return boundaries;
  }

  /// A local listing gains nothing from them: each would read the whole folder again.
  std::vector<std::string> guesses(const ListPage& page, const KeyRange& rest) const {
    if (page.objects.size() < 2 || !store_.capabilities().remote) return {};
    return guess_boundaries(page.objects, prefix_.size(), rest);
  }

  void enqueue(const KeyRange& range, const std::vector<std::string>& boundaries) {
    const std::lock_guard lock(mutex_);
    std::string after = range.after;
    for (const std::string& boundary : boundaries) {
      queue_.push_back({std::exchange(after, boundary), boundary});
    }
    queue_.push_back({after, range.last});
    changed_.notify_all();
  }

  /// Returns whether the range goes on past this page.
  bool add(const ListPage& page, const KeyRange& range, ListedRun& run) const {
    for (const std::string& key : page.broken_links) {
      const std::string_view name = std::string_view(key).substr(folder_length_);
      if (!is_hidden(name)) run.broken_links.emplace_back(name);
    }
    for (const ObjectInfo& object : page.objects) {
      if (!range.last.empty() && object.key > range.last) return false;
      const std::string_view name = std::string_view(object.key).substr(folder_length_);
      refuse_unfinished(store_, object.key);
      if (is_hidden(name)) continue;
      run.names.push_back(name);
      run.sizes.push_back(object.size);
      run.versions.push_back(hash_text(object.version));
    }
    return !page.next_page_token.empty();
  }

  /// Lists `range`, but hands its rest to other threads when many are idle.
  void list_range(const KeyRange& range, ListedRun& run) {
    for (ListRequest request{.prefix = prefix_, .start_after = range.after};;) {
      ListPage page = store_.list(request, io_);
      if (!add(page, range, run)) return;
      if (!page.objects.empty() && has_idle_threads()) {
        const KeyRange rest{page.objects.back().key, range.last};
        const std::vector<std::string> boundaries = guesses(page, rest);
        if (!boundaries.empty()) return enqueue(rest, boundaries);
      }
      request.page_token = std::move(page.next_page_token);
    }
  }

  bool has_idle_threads() {
    const std::lock_guard lock(mutex_);
    return busy_ + queue_.size() < threads_ * 3 / 4;
  }

  void work() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return !queue_.empty() || busy_ == 0 || failed_; });
      if (queue_.empty() || failed_) return;
      const KeyRange range = std::move(queue_.front());
      queue_.pop_front();
      ListedRun& run = runs_[range.after];
      ++busy_;
      lock.unlock();
      try {
        list_range(range, run);
      } catch (...) {
        lock.lock();
        failed_ = true;
        changed_.notify_all();
        throw;
      }
      lock.lock();
      if (--busy_ == 0) changed_.notify_all();
    }
  }

  Store& store_;
  const size_t folder_length_;
  const std::string prefix_;
  const IoContext& io_;
  const size_t threads_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<KeyRange> queue_;
  std::map<std::string, ListedRun> runs_;  ///< By the key that they follow.
  size_t busy_ = 0;
  bool failed_ = false;
};

}  // namespace

std::vector<ListedRun> list_files(const Location& folder, std::string_view start,
                                  const IoContext& io) {
  return Listing(folder, start, io).run();
}

}  // namespace headrace::image
