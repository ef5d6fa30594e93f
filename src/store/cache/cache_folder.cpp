#include "store/cache/cache_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "base/checksum.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/random.h"

namespace headrace::cache {
namespace {

using Clock = std::chrono::system_clock;

/// A full cache gives up entries that nobody has read for this long, so that it serves new data.
constexpr std::chrono::days kUnusedFor(7);
/// A sweep looks at every file, so not every job that finds the cache full makes one.
constexpr std::chrono::hours kSweepEvery(1);
constexpr size_t kHashDigits = 32;

/// The version and the bytes follow it.
struct EntryHeader {
  uint64_t check = 0;
  uint64_t object_size = 0;
  uint64_t version_length = 0;
};

uint64_t check_of(const std::string& name, const Entry& entry) {
  return mix(mix(hash_text(name + entry.version), entry.object_size),
             checksum_of(CrcKind::kCrc32c, entry.bytes).value);
}

/// A name ends in a check of its start, which proves that a file is an entry whatever it holds.
std::string signed_name(std::string_view hash) {
  return fmt::format("{}{:08x}", hash, hash_text(fmt::format("headrace cache {}", hash)) >> 32);
}

uint64_t room_for_file(uint64_t size) {
  constexpr uint64_t kFolderRecord = 96;
  return round_up(size, 4 * kKiB) + kFolderRecord;
}

Time time_of(const timespec& time) {
  return Clock::from_time_t(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// For `utimensat`: read now, and modified at `confirmed`.
std::array<timespec, 2> file_times(Time confirmed) {
  const int64_t nanoseconds = std::chrono::nanoseconds(confirmed.time_since_epoch()).count();
  return {{{0, UTIME_NOW}, {nanoseconds / std::nano::den, nanoseconds % std::nano::den}}};
}

bool is_own_file(const struct stat& status) {
  static const uid_t user = geteuid();
  return S_ISREG(status.st_mode) && status.st_uid == user;
}

/// Unset unless it is a file of this user.
std::optional<struct stat> status_in(const FileDescriptor& folder, const std::string& name) {
  struct stat status{};
  const bool exists = fstatat(folder.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
  return exists && is_own_file(status) ? std::optional(status) : std::nullopt;
}

FileDescriptor open_in(const FileDescriptor& folder, const char* name, int flags) {
  return FileDescriptor(
      openat(folder.get(), name, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, S_IRUSR | S_IWUSR));
}

bool write_whole(const FileDescriptor& file, Bytes bytes) {
  return std::cmp_equal(write(file.get(), bytes.data(), bytes.size()), bytes.size());
}

}  // namespace

/// Holds the lock of the whole folder, which the kernel frees if the process dies.
class Folder::Ledger {
 public:
  explicit Ledger(const FileDescriptor& folder)
      : file_(open_in(folder, "ledger", O_RDWR | O_CREAT)) {
    locked = TEMP_FAILURE_RETRY(flock(file_.get(), LOCK_EX)) == 0;
    Record record;
    intact = locked && pread(file_.get(), &record, sizeof record, 0) == sizeof record &&
             record.check == mix(record.used_bytes, record.swept);
    if (!intact) return;
    used_bytes = record.used_bytes;
    swept = Clock::from_time_t(record.swept);
  }
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;
  /// Closing is not enough, since a child that was forked meanwhile shares the lock.
  ~Ledger() { flock(file_.get(), LOCK_UN); }

  bool save() const {
    const time_t time = Clock::to_time_t(swept);
    const Record record{used_bytes, time, mix(used_bytes, time)};
    return pwrite(file_.get(), &record, sizeof record, 0) == sizeof record;
  }

  bool locked = false;
  bool intact = false;
  uint64_t used_bytes = 0;
  Time swept;

 private:
  struct Record {
    uint64_t used_bytes = 0;
    time_t swept = 0;
    uint64_t check = 0;
  };

  FileDescriptor file_;
};

Folder::Folder(const std::string& parent, std::optional<uint64_t> max_bytes)
    : path_(fmt::format("{}/headrace-cache-{}", std::filesystem::absolute(parent).string(),
                        geteuid())) {
  std::error_code failure;
  std::filesystem::create_directories(parent, failure);
  errno = failure.value();
  if (failure || (mkdir(path_.c_str(), S_IRWXU) != 0 && errno != EEXIST)) {
    if (errno == ENOSPC || errno == EDQUOT) return;
    fail(ErrorKind::kUsage, "{}: cannot make a cache there ({}); give another folder as cache",
         parent, std::generic_category().message(errno));
  }
  folder_ = FileDescriptor(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status{};
  if (fstat(folder_.get(), &status) != 0 || status.st_uid != geteuid() ||
      fchmod(folder_.get(), S_IRWXU) != 0) {
    fail(ErrorKind::kPermissionDenied,
         "{}: not a folder that this user owns and can write; give another folder as cache", path_);
  }

  Ledger ledger(folder_);
  struct statvfs disk{};
  if (!ledger.locked || fstatvfs(folder_.get(), &disk) != 0) return;
  max_bytes_ = max_bytes.value_or((ledger.used_bytes + disk.f_bavail * disk.f_frsize) / 5 * 4);
  const bool too_large = max_bytes && ledger.used_bytes > max_bytes_;
  const bool nearly_full = ledger.used_bytes > max_bytes_ - max_bytes_ / 16;
  if (!ledger.intact || too_large || (nearly_full && ledger.swept < Clock::now() - kSweepEvery)) {
    sweep(ledger, max_bytes.has_value());
  }
  used_bytes_ = ledger.used_bytes;
}

/// Counts the entries anew. It removes those that are long unused and, with `trim`, those that
/// are past the limit.
void Folder::sweep(Ledger& ledger, bool trim) {
  ledger.used_bytes = 0;
  ledger.swept = Clock::now();
  std::error_code failure;
  for (std::filesystem::directory_iterator file(path_, failure), end; file != end;
       file.increment(failure)) {
    const std::string name = file->path().filename();
    if (name != signed_name(name.substr(0, kHashDigits))) continue;
    const auto status = status_in(folder_, name);
    if (!status) continue;
    const uint64_t room = room_for_file(status->st_size);
    const bool unwanted = time_of(status->st_atim) < ledger.swept - kUnusedFor ||
                          (trim && ledger.used_bytes + room > max_bytes_);
    if (!unwanted || unlinkat(folder_.get(), name.c_str(), 0) != 0) ledger.used_bytes += room;
  }
  ledger.intact = !failure && ledger.save();
}

std::string Folder::name_for(std::string_view description) {
  return signed_name(sha256_hex(bytes_of(description)).substr(0, kHashDigits));
}

Found Folder::find(const std::string& name) const {
  const FileDescriptor file = open_in(folder_, name.c_str(), O_RDONLY);
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0 || !is_own_file(status)) return {};
  Found found{.memory = Buffer(status.st_size), .takes_room = true};
  const MutableBytes content = found.memory.bytes();
  EntryHeader header;
  if (content.size() < sizeof header ||
      read(file.get(), content.data(), content.size()) != status.st_size) {
    return found;
  }
  std::memcpy(&header, content.data(), sizeof header);
  const Bytes rest = content.subspan(sizeof header);
  if (header.version_length > rest.size()) return found;
  Entry entry{header.object_size, std::string(text_of(rest.first(header.version_length))),
              rest.subspan(header.version_length), time_of(status.st_mtim)};
  if (header.check != check_of(name, entry)) return found;
  // The disk may be mounted not to note reads.
  if (time_of(status.st_atim) < Clock::now() - std::chrono::days(1)) confirm(name, entry.confirmed);
  found.entry = std::move(entry);
  return found;
}

bool Folder::has_room(uint64_t bytes) const {
  return used_bytes_ + room_for_file(bytes) <= max_bytes_;
}

void Folder::confirm(const std::string& name, Time when) const {
  utimensat(folder_.get(), name.c_str(), file_times(when).data(), AT_SYMLINK_NOFOLLOW);
}

/// The caller saves the ledger afterwards, so that it never counts too little.
void Folder::remove(Ledger& ledger, const std::string& name) const {
  const auto status = status_in(folder_, name);
  if (!status || unlinkat(folder_.get(), name.c_str(), 0) != 0) return;
  ledger.used_bytes -= std::min(ledger.used_bytes, room_for_file(status->st_size));
}

/// An empty file of `size` bytes that the ledger counts, or none.
FileDescriptor Folder::create(const std::string& name, uint64_t size) {
  Ledger ledger(folder_);
  if (ledger.locked && !ledger.intact) sweep(ledger, false);
  if (!ledger.intact) return {};
  remove(ledger, name);
  const uint64_t room = room_for_file(size);
  if (ledger.used_bytes + room <= max_bytes_) {
    used_bytes_ = ledger.used_bytes += room;
    if (!ledger.save()) return {};
    FileDescriptor file = open_in(folder_, name.c_str(), O_WRONLY | O_CREAT | O_EXCL);
    if (file && ftruncate(file.get(), static_cast<off_t>(size)) == 0) return file;
    if (file) unlinkat(folder_.get(), name.c_str(), 0);
    ledger.used_bytes -= room;
  }
  used_bytes_ = ledger.used_bytes;
  ledger.save();
  return {};
}

void Folder::put(const std::string& name, const Entry& entry) {
  const EntryHeader header{check_of(name, entry), entry.object_size, entry.version.size()};
  const std::string front =
      std::string(text_of(std::as_bytes(std::span(&header, 1)))) + entry.version;
  const FileDescriptor file = create(name, front.size() + entry.bytes.size());
  if (!file) return;
  if (write_whole(file, bytes_of(front)) && write_whole(file, entry.bytes)) {
    futimens(file.get(), file_times(entry.confirmed).data());
  } else if (Ledger ledger(folder_); ledger.intact) {
    remove(ledger, name);
    used_bytes_ = ledger.used_bytes;
    ledger.save();
  }
}

}  // namespace headrace::cache
