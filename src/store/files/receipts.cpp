#include "store/files/receipts.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <filesystem>

#include "base/digest.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/text.h"

namespace headrace {
namespace {

constexpr size_t kHashDigits = 32;
constexpr double kLockPollSeconds = 0.05;

}  // namespace

std::string short_hash(std::string_view text) {
  return sha256_hex(bytes_of(text)).substr(0, kHashDigits);
}

std::string fingerprint(const Store& store, const ObjectInfo& object) {
  if (object.version.empty()) return {};
  return short_hash(
      fmt::format("{}\n{}\n{}", store.identity(object.key), object.version, object.size));
}

Receipts::Receipts(const Location& destination, const IoContext& io) {
  const std::string folder = cache_directory() + "/copies-v1";
  path_ = folder + '/' + short_hash(destination.store->identity(destination.key));
  std::error_code reported_by_open;
  std::filesystem::create_directories(folder, reported_by_open);
  file_ = FileDescriptor(open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file_) {
    log_at(LogLevel::kWarning, "{}: cannot be written, so a later copy will start over", folder);
    return;
  }
  while (flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    sleep_for(kLockPollSeconds, io.stop);
  }
  for (const std::string& line : split(read_file(path_, SIZE_MAX / 2), '\n')) {
    if (line.size() != 2 * kHashDigits + 1) continue;
    sources_[line.substr(0, kHashDigits)] = line.substr(kHashDigits + 1);
  }
}

std::optional<std::string> Receipts::source_of(const std::string& copy) const {
  const auto found = sources_.find(copy);
  return found != sources_.end() ? std::optional(found->second) : std::nullopt;
}

void Receipts::add(const std::string& copy, const std::string& source) {
  if (!file_ || copy.empty() || source.empty()) return;
  const std::lock_guard lock(mutex_);
  // The line break comes first, so that a line cut short by a crash spoils no other.
  write_all(file_.get(), fmt::format("\n{} {}", copy, source), path_);
}

}  // namespace headrace
