#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/file.h"

// The local cache: fixtures, which are made once and reused, and the working folders of runs.
namespace headrace::bench {

/// Where fixture `name` is or will be. A name must change whenever the content would.
std::string fixture_path(const std::string& name);
bool has_fixture(const std::string& name);

/// Returns the fixture's folder. If it does not exist, `make` fills an empty folder, which takes
/// the fixture's name only once `make` has returned.
std::string ensure_fixture(const std::string& name,
                           const std::function<void(const std::string& folder)>& make);

/// The size of each fixture, by name.
std::map<std::string, uint64_t> list_fixtures();
/// What lies among the fixtures without proof that Headrace made it, and so is never removed.
std::vector<std::string> list_strangers();
/// Throws kNotFound if no name matches.
void remove_fixtures(const std::string& glob);

/// Free space on the cache's disk.
uint64_t free_cache_space();

/// A private folder in the cache, removed with this object. Those that killed runs left behind are
/// removed when the next one is made, and nothing else is.
class WorkFolder {
 public:
  WorkFolder();
  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;
  ~WorkFolder();

  const std::string& path() const { return path_; }

 private:
  std::string path_;
  FileDescriptor lock_;
};

}  // namespace headrace::bench
