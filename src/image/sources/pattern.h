#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::image {

/// As a shell does: "a-{08..10}.{x,y}" gives six names. Other braces stay as they are.
std::vector<std::string> expand_braces(std::string_view text);
bool has_wildcard(std::string_view text);

/// Chooses paths with braces and wildcards: `*`, `?` and `[a-c]` within a name, and `**` for any
/// folders. A pattern that matches a folder matches everything below it.
class Pattern {
 public:
  explicit Pattern(std::string_view text);

  /// What every path that matches begins with.
  const std::string& start() const { return start_; }
  /// Also notes which alternatives have matched.
  bool matches(std::string_view path);
  /// Whether paths below `folder` could match.
  bool reaches(std::string_view folder) const;
  /// An alternative of the braces that nothing has matched, or empty. Of those that differ only in
  /// their extension, as in "*.{jpg,png}", one is enough.
  std::string unmatched() const;

 private:
  struct Alternative {
    std::string text;
    std::vector<std::string> parts;
    bool matched = false;
  };

  std::vector<Alternative> wild_;
  std::map<std::string, bool, std::less<>> literal_;  ///< And whether it has matched.
  std::string start_;
};

}  // namespace headrace::image
