#include "base/environment.h"

#include <unistd.h>

#include <utility>

namespace headrace {
namespace {

thread_local const Environment* environment_in_scope = nullptr;

}  // namespace

Environment Environment::current() {
  if (environment_in_scope != nullptr) return *environment_in_scope;
  auto entries = std::make_shared<std::vector<std::string>>();
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    entries->emplace_back(*entry);
  }
  Environment copy;
  copy.entries_ = std::move(entries);
  return copy;
}

Environment Environment::none() {
  Environment empty;
  empty.entries_ = std::make_shared<std::vector<std::string>>();
  return empty;
}

std::optional<std::string> Environment::get(std::string_view name) const {
  for (const std::string& entry : *entries_) {
    if (!entry.starts_with(name) || entry[name.size()] != '=') continue;
    if (entry.size() == name.size() + 1) break;
    return entry.substr(name.size() + 1);
  }
  return std::nullopt;
}

EnvironmentScope::EnvironmentScope(Environment environment)
    : environment_(std::move(environment)),
      outer_(std::exchange(environment_in_scope, &environment_)) {}

EnvironmentScope::~EnvironmentScope() { environment_in_scope = outer_; }

}  // namespace headrace
