#include "base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/environment.h"

namespace headrace {
namespace {

constexpr size_t kMaxChoicesShown = 24;

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j + 1] + 1, diagonal + (letter != b[j])});
      diagonal = std::exchange(row[j + 1], best);
    }
  }
  return row.back();
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return text.substr(0, 0);
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return lower;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (size_t end = 0; (end = text.find(separator)) != std::string_view::npos;) {
    pieces.emplace_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  pieces.emplace_back(text);
  return pieces;
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (i > 0) text += separator;
    text += pieces[i];
  }
  return text;
}

std::string printable(std::string_view text) {
  std::string shown;
  for (size_t i = 0; i < text.size(); ++i) {
    auto code = static_cast<unsigned char>(text[i]);
    // Terminals also obey U+0080 to U+009F.
    const bool is_wide_control =
        code == 0xc2 && i + 1 < text.size() && (text[i + 1] & 0xe0) == 0x80;
    if (is_wide_control) code = static_cast<unsigned char>(text[++i]);
    if (is_wide_control || code < 0x20 || code == 0x7f) {
      shown += fmt::format("\\x{:02x}", code);
    } else {
      shown += text[i];
    }
  }
  return shown;
}

std::string suggestion(std::string_view word, const std::vector<std::string>& known) {
  const std::string typed = lowercase(word.substr(0, 256));
  const std::string* closest = nullptr;
  size_t limit = std::max<size_t>(2, typed.size() / 4) + 1;
  for (const std::string& candidate : known) {
    const size_t distance = edit_distance(typed, lowercase(candidate));
    if (distance < limit && distance < candidate.size()) {
      closest = &candidate;
      limit = distance;
    }
  }
  if (closest != nullptr) return fmt::format("did you mean '{}'?", *closest);
  const size_t shown = std::min(known.size(), kMaxChoicesShown);
  return fmt::format("choose from {}{}", join({known.begin(), known.begin() + shown}, ", "),
                     shown < known.size() ? ", ..." : "");
}

std::optional<std::string> environment_variable(const char* name) {
  return Environment::current().get(name);
}

}  // namespace headrace
