#include "store/hub/hub_cache.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "store/local/local_store.h"
#include "store/operations.h"
#include "store/settings.h"

namespace headrace::hub {
namespace {

constexpr size_t kCommitDigits = 40;

std::string find_cache_root() {
  for (const char* variable : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (environment_variable(variable)) return settings_path(variable, "");
  }
  if (environment_variable("HF_HOME")) return settings_path("HF_HOME", "") + "/hub";
  return settings_path("XDG_CACHE_HOME", ".cache") + "/huggingface/hub";
}

/// An index or a table names keys, and none may lead to another file of the user's.
bool leads_up(std::string_view key) { return std::ranges::count(split(key, '/'), "..") > 0; }

/// Shows a local file to `sink` as the Hub's, and deletes itself at the end.
class CachedFileSink final : public ReadSink {
 public:
  CachedFileSink(ReadSink& sink, std::string key, std::string commit)
      : sink_(sink), key_(std::move(key)), commit_(std::move(commit)) {}

  void begin(const ObjectInfo& file, uint64_t length) override {
    sink_.begin({key_, file.size, commit_}, length);
  }
  size_t room(size_t wanted, const Wake& wake) override { return sink_.room(wanted, wake); }
  MutableBytes next_destination() override { return sink_.next_destination(); }
  void write(Bytes bytes) override { sink_.write(bytes); }
  void finish(std::exception_ptr error) noexcept override {
    ReadSink& sink = sink_;
    delete this;
    sink.finish(std::move(error));
  }

 private:
  ReadSink& sink_;
  const std::string key_;
  const std::string commit_;
};

}  // namespace

HubCache::HubCache(const Repository& repository)
    : folder_(std::filesystem::absolute(fmt::format("{}/{}--{}", find_cache_root(), repository.kind,
                                                    join(split(repository.name, '/'), "--")))),
      revision_(repository.revision) {}

std::string HubCache::snapshot(const std::string& commit) const {
  const bool is_commit = commit.size() == kCommitDigits &&
                         commit.find_first_not_of("0123456789abcdef") == std::string::npos;
  return is_commit ? fmt::format("{}/snapshots/{}/", folder_, commit) : "";
}

std::string HubCache::last_commit() const {
  std::string commit = revision_;
  if (snapshot(commit).empty()) commit = trim(read_settings_file(folder_ + "/refs/" + revision_));
  return access(snapshot(commit).c_str(), X_OK) == 0 ? commit : "";
}

std::optional<ObjectInfo> HubCache::stat(const std::string& commit, const std::string& key) const {
  const std::string folder = snapshot(commit);
  if (folder.empty() || leads_up(key) || access((folder + key).c_str(), R_OK) != 0)
    return std::nullopt;
  std::error_code no_file;
  const uint64_t size = std::filesystem::file_size(folder + key, no_file);
  return no_file ? std::nullopt : std::optional(ObjectInfo{key, size, commit});
}

ListPage HubCache::list(const std::string& commit, const ListRequest& request,
                        const IoContext& io) const {
  const std::string folder = snapshot(commit);
  if (folder.empty() || leads_up(request.prefix)) return {};
  ListPage page =
      list_all(*local_store(),
               {folder + request.prefix, request.recursive, folder + request.start_after}, io);
  for (ObjectInfo& file : page.objects) file = {file.key.substr(folder.size()), file.size, commit};
  for (std::string& key : page.folders) key.erase(0, folder.size());
  return page;
}

bool HubCache::try_read(const std::string& commit, const ReadRequest& request, ReadSink& sink,
                        const IoContext& io) const {
  if (!request.version.empty() && request.version != commit) return false;
  if (!stat(commit, request.key)) return false;
  local_store()->read({snapshot(commit) + request.key, request.offset, request.length},
                      *new CachedFileSink(sink, request.key, commit), io);
  return true;
}

}  // namespace headrace::hub
