#include "tensor/formats/json_scan.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"
#include "tensor/formats/limits.h"
#include "tensor/formats/structure.h"

namespace headrace {
namespace {

using Json = nlohmann::json;
using EventKind = JsonEvent::Kind;

class Scanner final : public nlohmann::json_sax<Json> {
 public:
  explicit Scanner(const std::function<void(const JsonEvent&)>& visit) : visit_(visit) {}

  bool null() override { return report(EventKind::kNull); }
  bool boolean(bool /*value*/) override { return report(EventKind::kOther); }
  bool number_integer(int64_t /*value*/) override { return report(EventKind::kOther); }
  bool number_unsigned(uint64_t value) override { return report(EventKind::kUnsigned, {}, value); }
  bool number_float(double /*value*/, const std::string& /*text*/) override {
    return report(EventKind::kOther);
  }
  bool string(std::string& value) override { return report(EventKind::kString, value); }
  bool binary(binary_t& /*value*/) override { return report(EventKind::kOther); }
  bool start_object(size_t /*size*/) override { return enter(EventKind::kObject); }
  bool start_array(size_t /*size*/) override { return enter(EventKind::kArray); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  bool key(std::string& value) override {
    path_.back() = value;
    return true;
  }
  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    fail(ErrorKind::kInvalidData, "invalid JSON at byte {}", position);
  }

 private:
  bool report(EventKind kind, std::string_view text = {}, uint64_t number = 0) {
    visit_({kind, path_, text, number});
    return true;
  }

  bool enter(EventKind kind) {
    report(kind);
    path_.emplace_back();
    return true;
  }

  bool leave() {
    path_.pop_back();
    return report(EventKind::kEnd);
  }

  const std::function<void(const JsonEvent&)>& visit_;
  std::vector<std::string> path_;
};

/// Many times as fast as parsing, so that text past a limit is refused at once.
void check_json_limits(std::string_view json) {
  std::vector<size_t> members = {0};  // Of each open container.
  std::string_view last_string;
  for (size_t i = 0; i < json.size(); ++i) {
    const char c = json[i];
    if (c == '"') {
      const size_t start = ++i;
      while (i < json.size() && json[i] != '"') i += json[i] == '\\' ? 2 : 1;
      last_string = json.substr(start, i - start);
    } else if (c == '{' || c == '[') {
      if (members.size() > limits::kDepth) {
        fail(ErrorKind::kInvalidData, "JSON is nested past the limit of {} levels", limits::kDepth);
      }
      members.push_back(0);
    } else if ((c == '}' || c == ']') && members.size() > 1) {
      members.pop_back();
    } else if (c == ':' && last_string != kSafetensorsMetadataKey) {
      check_entry_count(++members.back());
      if (last_string.size() > limits::kJsonKeyBytes) {
        fail(ErrorKind::kInvalidData, "a name is past the limit of {} MiB",
             limits::kJsonKeyBytes / kMiB);
      }
    }
  }
}

}  // namespace

void scan_json(std::string_view json, const std::function<void(const JsonEvent&)>& visit) {
  // The parser would take it for the end of the text.
  if (const size_t nul = json.find('\0'); nul != std::string_view::npos) {
    fail(ErrorKind::kInvalidData, "invalid JSON: a NUL at byte {}", nul);
  }
  check_json_limits(json);
  Scanner scanner(visit);
  Json::sax_parse(json, &scanner);
}

std::string without_python_numbers(std::string json) {
  for (size_t i = 0; i < json.size(); ++i) {
    if (json[i] == '"') {
      for (++i; i < json.size() && json[i] != '"';) i += json[i] == '\\' ? 2 : 1;
    } else if (json.compare(i, 3, "NaN") == 0) {
      json.replace(i, 3, "0  ");
    } else if (json.compare(i, 8, "Infinity") == 0) {
      json.replace(i, 8, "0       ");
    }
  }
  return json;
}

std::string quote_json(std::string_view text) {
  if (!is_utf8(text)) fail(ErrorKind::kUsage, "'{}' is not valid UTF-8", text);
  return Json(text).dump();
}

}  // namespace headrace
