#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headrace {

/// A copy of the environment variables. The live ones cannot be read while another thread sets one,
/// so the caller's thread takes a copy, and the threads that work for it read that.
class Environment {
 public:
  /// The copy that this thread reads or, if it has none, a new one.
  static Environment current();
  /// One without variables.
  static Environment none();

  /// An empty variable counts as unset.
  std::optional<std::string> get(std::string_view name) const;
  /// Each is "NAME=value".
  const std::vector<std::string>& entries() const { return *entries_; }

 private:
  Environment() = default;

  std::shared_ptr<const std::vector<std::string>> entries_;
};

/// While it lives, `environment_variable` and `Environment::current` on this thread use the copy.
class EnvironmentScope {
 public:
  explicit EnvironmentScope(Environment environment);
  EnvironmentScope(const EnvironmentScope&) = delete;
  EnvironmentScope& operator=(const EnvironmentScope&) = delete;
  ~EnvironmentScope();

 private:
  const Environment environment_;
  const Environment* const outer_;
};

}  // namespace headrace
