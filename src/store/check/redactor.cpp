#include "store/check/redactor.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"

namespace headrace::check {
namespace {

constexpr std::string_view kMask = "***";
/// Hiding a shorter value would only garble the text.
constexpr size_t kShortestHidden = 6;
constexpr size_t kAccountDigits = 12;
constexpr size_t kKeyIdLength = 20;

bool continues_name(const std::string& text, size_t at) {
  return at < text.size() &&
         (std::isalnum(static_cast<unsigned char>(text[at])) != 0 || text[at] == '-');
}

/// As in a signature's "Credential=ID/SCOPE" too.
bool is_aws_key_id(std::string_view word) {
  return word.size() >= kKeyIdLength && (word.starts_with("AKIA") || word.starts_with("ASIA"));
}

}  // namespace

void Redactor::hide(std::string value) {
  if (value.size() >= kShortestHidden) hidden_.push_back(std::move(value));
}

std::string Redactor::show_word(std::string_view word) const {
  if (home_.size() > 1 && (std::string(word) + '/').starts_with(home_ + '/')) {
    return std::string("~").append(word.substr(home_.size()));
  }
  const std::string_view bare = word.substr(0, word.find_last_not_of(".:") + 1);
  const bool is_account =
      bare.size() == kAccountDigits && bare.find_first_not_of("0123456789") == std::string::npos;
  const size_t at = bare.find('@');
  const bool is_address =
      at < bare.find('/') && at > 0 && bare.find('.', at) != std::string_view::npos;
  if (!is_account && !is_address && !bare.starts_with("arn:") && !is_aws_key_id(bare)) {
    return std::string(word);
  }
  return std::string(kMask).append(word.substr(bare.size()));
}

std::string Redactor::operator()(std::string text) const {
  for (const std::string& value : hidden_) {
    for (size_t at = 0; (at = text.find(value, at)) != std::string::npos; ++at) {
      if (continues_name(text, at - 1) || continues_name(text, at + value.size())) continue;
      text.replace(at, value.size(), kMask);
    }
  }
  std::string shown;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t size = std::clamp<size_t>(rest.find_first_of(" ()[]<>'\"`,;="), 1, rest.size());
    shown += show_word(rest.substr(0, size));
    rest.remove_prefix(size);
  }
  return printable(shown);
}

}  // namespace headrace::check
