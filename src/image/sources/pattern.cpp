#include "image/sources/pattern.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <set>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "image/sources/names.h"

namespace headrace::image {
namespace {

constexpr uint64_t kMaxExpansions = 1'000'000;
constexpr uint64_t kMaxExpandedBytes = 256 * kMiB;
constexpr size_t kMaxWildAlternatives = 10'000;
constexpr size_t kMaxPatternBytes = 16 * kKiB;

[[noreturn]] void refuse_braces(std::string_view text) {
  fail(ErrorKind::kUsage, "{}: a range must rise, and braces may give at most {} names in {} MiB",
       excerpt(text), format_count(kMaxExpansions), kMaxExpandedBytes / kMiB);
}

std::optional<uint64_t> range_bound(std::string_view text) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

struct Braces {
  size_t end = 0;
  std::vector<std::string> choices;  ///< None if these braces are only text.
};

Braces read_braces(std::string_view text, size_t open) {
  Braces braces;
  size_t start = open + 1;
  int depth = 0;
  for (size_t at = start; at < text.size() && braces.end == 0; ++at) {
    if (depth == 0 && (text[at] == ',' || text[at] == '}')) {
      braces.choices.emplace_back(text.substr(start, at - start));
      start = at + 1;
      if (text[at] == '}') braces.end = start;
    }
    if (text[at] == '{') ++depth;
    if (text[at] == '}') --depth;
  }
  if (braces.end == 0) return {};
  if (braces.choices.size() > 1) return braces;

  const std::string range = std::move(braces.choices[0]);
  braces.choices.clear();
  const size_t dots = range.find("..");
  if (dots == std::string::npos) return {};
  const std::optional<uint64_t> first = range_bound(range.substr(0, dots));
  const std::optional<uint64_t> last = range_bound(range.substr(dots + 2));
  if (!first || !last) return {};
  if (*last < *first || *last - *first >= kMaxExpansions || dots > 32) refuse_braces(text);
  for (uint64_t i = 0; i <= *last - *first; ++i) {
    braces.choices.push_back(fmt::format("{:0{}}", *first + i, dots));
  }
  return braces;
}

/// With `partly`, it is enough that the pattern could go on below `path`.
bool match_parts(const std::vector<std::string>& pattern, const std::vector<std::string>& path,
                 bool partly) {
  std::optional<std::pair<size_t, size_t>> retry;  // After the last "**", one folder further.
  for (size_t p = 0, n = 0; p < pattern.size();) {
    if (n == path.size() && partly) return true;
    if (pattern[p] == "**") {
      retry = {++p, n + 1};
    } else if (n < path.size() && fnmatch(pattern[p].c_str(), path[n].c_str(), FNM_NOESCAPE) == 0) {
      ++p;
      ++n;
    } else if (retry && retry->second <= path.size()) {
      p = retry->first;
      n = retry->second++;
    } else {
      return false;
    }
  }
  return true;
}

}  // namespace

std::vector<std::string> expand_braces(std::string_view text) {
  if (text.size() > kMaxPatternBytes) {
    fail(ErrorKind::kUsage, "{}: is past the limit of {} bytes for a URL or a pattern",
         excerpt(text), format_count(kMaxPatternBytes));
  }
  if (text.find('\0') != std::string_view::npos) {
    fail(ErrorKind::kUsage, "{}: holds a NUL, which no name can; remove it", excerpt(text));
  }
  std::vector<std::string> names;
  std::vector<std::string> pending{std::string(text)};
  while (!pending.empty()) {
    std::string name = std::move(pending.back());
    pending.pop_back();
    Braces braces;
    size_t open = name.find('{');
    while (open != std::string::npos && (braces = read_braces(name, open)).choices.empty()) {
      open = name.find('{', open + 1);
    }
    const uint64_t count = names.size() + pending.size() + braces.choices.size();
    if (count > kMaxExpansions || count * name.size() > kMaxExpandedBytes) refuse_braces(text);
    for (size_t i = braces.choices.size(); i-- > 0;) {
      pending.push_back(name.substr(0, open) + braces.choices[i] + name.substr(braces.end));
    }
    if (braces.choices.empty()) names.push_back(std::move(name));
  }
  return names;
}

bool has_wildcard(std::string_view text) {
  return text.find_first_of("*?[") != std::string_view::npos;
}

Pattern::Pattern(std::string_view text) {
  if (text.starts_with("./")) text.remove_prefix(2);
  start_ = text.substr(0, text.find_first_of("*?[{"));
  for (std::string& alternative : expand_braces(text)) {
    if (alternative.ends_with('/')) alternative += has_wildcard(alternative) ? "*" : "";
    if (alternative.ends_with('/')) alternative.pop_back();
    if (has_wildcard(alternative)) {
      wild_.push_back({alternative, split(alternative, '/')});
    } else {
      literal_.emplace(std::move(alternative), false);
    }
  }
  if (wild_.size() > kMaxWildAlternatives) {
    fail(ErrorKind::kUsage, "{}: with wildcards, braces may give at most {} patterns",
         excerpt(text), format_count(kMaxWildAlternatives));
  }
}

bool Pattern::matches(std::string_view path) {
  bool any = false;
  for (size_t end = 0; end != std::string_view::npos && !literal_.empty();) {
    end = path.find('/', end + 1);
    const auto found = literal_.find(path.substr(0, end));
    if (found != literal_.end()) any = found->second = true;
  }
  const std::vector<std::string> parts = split(path, '/');
  for (Alternative& alternative : wild_) {
    if (any && alternative.matched) continue;
    if (match_parts(alternative.parts, parts, false)) any = alternative.matched = true;
  }
  return any;
}

bool Pattern::reaches(std::string_view folder) const {
  const std::string inside = std::string(folder) + '/';
  const auto below = literal_.lower_bound(inside);
  if (below != literal_.end() && below->first.starts_with(inside)) return true;
  for (size_t end = 0; (end = inside.find('/', end + 1)) != std::string::npos;) {
    if (literal_.contains(inside.substr(0, end))) return true;
  }
  const std::vector<std::string> parts = split(folder, '/');
  return std::ranges::any_of(wild_,
                             [&](auto& each) { return match_parts(each.parts, parts, true); });
}

std::string Pattern::unmatched() const {
  for (const auto& [text, matched] : literal_) {
    if (!matched) return text;
  }
  const auto stem = [](const std::string& text) { return text.substr(0, text.rfind('.')); };
  std::set<std::string> stems;
  for (const Alternative& alternative : wild_) {
    if (alternative.matched) stems.insert(stem(alternative.text));
  }
  for (const Alternative& alternative : wild_) {
    if (!stems.contains(stem(alternative.text))) return alternative.text;
  }
  return "";
}

}  // namespace headrace::image
