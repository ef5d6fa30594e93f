#pragma once

#include <filesystem>
#include <string>

#include "base/random.h"

namespace headrace::test {

/// A fresh folder, removed with all that it holds.
class TempDir {
 public:
  TempDir() : path_(std::filesystem::temp_directory_path() / ("headrace-test-" + random_token())) {
    std::filesystem::create_directories(path_);
  }
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + '/' + name; }

 private:
  std::string path_;
};

}  // namespace headrace::test
