#include "bench/staging/unfinished_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/parallel.h"
#include "base/text.h"
#include "base/units.h"
#include "store/operations.h"
#include "store/unfinished.h"

namespace headrace::bench {
namespace {

constexpr int kRemovalsInFlight = 64;
constexpr size_t kLeftOutShown = 50;

/// Small files are written without waiting for the disk, and must reach it before the marker goes.
void sync_file_system(const std::string& folder) {
  const FileDescriptor file(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!file || syncfs(file.get()) != 0) fail_errno(folder, "write");
}

}  // namespace

void fill_folder(const Location& folder, const std::function<void()>& write,
                 const std::function<std::vector<std::string>()>& made_keys, const IoContext& io) {
  Store& store = *folder.store;
  const std::string marker = folder.child(kUnfinishedMarker).key;
  const std::string_view note = "`headrace prepare` has not finished writing this folder.\n";
  write_bytes(store, marker, bytes_of(note), {}, io);
  try {
    write();
    if (!store.capabilities().remote) sync_file_system(folder.key);
  } catch (...) {
    if (!made_keys) throw;
    try {
      // No stop token: cleaning up is what must still happen after Ctrl-C.
      const std::vector<std::string> keys = made_keys();
      parallel_for(keys.size(), kRemovalsInFlight, [&](size_t i) { store.remove(keys[i], {}); });
      store.remove(marker, {});
    } catch (const Error& error) {
      fmt::print(stderr, "Could not clean up {}: {}\n", printable(folder.url()),
                 printable(error.what()));
    }
    throw;
  }
  store.remove(marker, {});
}

void report_left_out(std::string_view what, const std::vector<std::string>& names) {
  if (names.empty()) return;
  const size_t shown = std::min(names.size(), kLeftOutShown);
  fmt::print(
      stderr, "Left out {} ({}): {}{}\n", what, format_count(names.size()),
      printable(join({names.begin(), names.begin() + static_cast<std::ptrdiff_t>(shown)}, ", ")),
      shown < names.size() ? ", ..." : "");
}

}  // namespace headrace::bench
