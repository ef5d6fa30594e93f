#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace headrace::check {

/// Makes text fit for a public bug report. No message holds a secret, but a store's own words may
/// say whose request it refused.
class Redactor {
 public:
  /// `home` is the user's folder, which is shown as "~".
  explicit Redactor(std::string home) : home_(std::move(home)) {}

  void hide(std::string value);
  /// `text` without those values, ARNs, AWS accounts and key ids, e-mail addresses or control
  /// characters.
  std::string operator()(std::string text) const;

 private:
  std::string show_word(std::string_view word) const;

  const std::string home_;
  std::vector<std::string> hidden_;
};

}  // namespace headrace::check
