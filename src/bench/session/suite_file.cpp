// Reads the YAML of a suite into drafts.

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "bench/session/suite.h"
#include "bench/workloads/workload.h"

namespace headrace::bench {
namespace {

constexpr size_t kMaxSuiteBytes = kMiB;
/// Aliases let a small file stand for a huge one.
constexpr size_t kMaxValues = 200'000;
constexpr int kMaxMergeDepth = 16;
constexpr int kSuiteVersion = 1;

struct Entry {
  YAML::Node key;
  YAML::Node value;
};

/// By normalised key.
using Mapping = std::map<std::string, Entry>;

class SuiteReader {
 public:
  explicit SuiteReader(std::string origin) : origin_(std::move(origin)) {}

  Suite read(const YAML::Node& root) {
    if (!root.IsMap()) refuse(root, "a suite is a mapping with a list under `cases:`");
    Mapping top = mapping(root);
    Suite suite;
    suite.name = take_scalar(top, "name");
    if (suite.name.empty()) suite.name = std::filesystem::path(origin_).stem();
    if (const std::string version = take_scalar(top, "version");
        !version.empty() && version != std::to_string(kSuiteVersion)) {
      refuse(root, fmt::format("this is a version {} suite; upgrade Headrace", version));
    }
    check_defaults(top);
    const auto cases = top.extract("cases");
    if (!cases || !cases.mapped().value.IsSequence() || cases.mapped().value.size() == 0) {
      refuse(root, "no cases; list them under `cases:`, each starting with `- workload:`");
    }
    for (const YAML::Node& node : cases.mapped().value) suite.cases.push_back(read_case(node, top));
    return suite;
  }

  ArmDraft read_arm(const YAML::Node& key, const YAML::Node& node) {
    if (!node.IsMap()) return {{"loader", {scalar(key, node)}}};
    ArmDraft arm;
    for (const auto& [name, entry] : mapping(node)) {
      const bool one_line = name == "command" && entry.value.IsScalar();
      arm[name] = one_line ? shell_command(entry.value.Scalar()) : scalars(entry);
    }
    return arm;
  }

 private:
  std::string where(const YAML::Node& node) const {
    return fmt::format("{}:{}", origin_, std::max(node.Mark().line, 0) + 1);
  }

  [[noreturn]] void refuse(const YAML::Node& node, const std::string& cause) const {
    fail(ErrorKind::kUsage, "{}: {}", where(node), cause);
  }

  void count_value(const YAML::Node& node) {
    values_ += 1 + (node.IsScalar() ? node.Scalar().size() / 64 : 0);
    if (values_ > kMaxValues) refuse(node, fmt::format("more than {} values", kMaxValues));
  }

  std::string scalar(const YAML::Node& key, const YAML::Node& value) {
    count_value(value);
    if (value.IsNull()) refuse(key, fmt::format("`{}` has no value", key.Scalar()));
    if (!value.IsScalar()) refuse(key, fmt::format("`{}` takes a plain value", key.Scalar()));
    return value.Scalar();
  }

  std::vector<std::string> scalars(const Entry& entry) {
    if (!entry.value.IsSequence()) return {scalar(entry.key, entry.value)};
    std::vector<std::string> values;
    for (const YAML::Node& item : entry.value) values.push_back(scalar(entry.key, item));
    return values;
  }

  std::string take_scalar(Mapping& entries, const char* key) {
    const auto node = entries.extract(key);
    return node ? std::string(trim(scalar(node.mapped().key, node.mapped().value))) : "";
  }

  /// Follows merge keys (`<<: *base`), which yaml-cpp leaves to its caller.
  Mapping mapping(const YAML::Node& node, int depth = 0) {
    if (!node.IsMap()) refuse(node, "expected `key: value` lines here");
    if (depth > kMaxMergeDepth) refuse(node, "merge keys (<<) nest too deeply");
    Mapping entries;
    Mapping inherited;
    for (const auto& pair : node) {
      const std::string key = normalize_key(scalar(pair.first, pair.first));
      if (key == "<<" && pair.second.IsSequence()) {
        for (const YAML::Node& base : pair.second) inherited.merge(mapping(base, depth + 1));
      } else if (key == "<<") {
        inherited.merge(mapping(pair.second, depth + 1));
      } else if (!entries.insert({key, {pair.first, pair.second}}).second) {
        refuse(pair.first, fmt::format("`{}` is given twice; for a sweep, write a list", key));
      }
    }
    entries.merge(inherited);
    return entries;
  }

  static std::vector<Key> with_structural_keys(std::vector<Key> keys) {
    for (const char* name : {"name", "workload", "loaders", "source_options", "store_options"}) {
      keys.push_back({.name = name});
    }
    return keys;
  }

  /// Any key beside `cases` is a default for the cases whose workload has it.
  void check_defaults(const Mapping& top) const {
    std::vector<Key> keys = with_structural_keys({{.name = "cases"}});
    for (const Workload& workload : workloads()) {
      std::ranges::move(keys_of(workload), std::back_inserter(keys));
    }
    for (const auto& [name, entry] : top) {
      with_context(where(entry.key), [&keys, &key = entry.key] { find_key(keys, key.Scalar()); });
    }
  }

  CaseDraft read_case(const YAML::Node& node, Mapping defaults) {
    Mapping entries = mapping(node);
    entries.insert(defaults.extract("workload"));
    CaseDraft draft{where(node), take_scalar(entries, "name"), take_scalar(entries, "workload")};
    const Workload& workload = with_context(
        draft.origin, [&]() -> const Workload& { return find_workload(draft.workload); });
    const std::vector<Key> keys = with_structural_keys(keys_of(workload));
    for (const Key& key : keys) entries.insert(defaults.extract(key.name));

    if (!entries.contains("loaders")) draft.set("loaders", workload.default_loaders);
    for (const auto& pair : entries) {
      const Entry& entry = pair.second;
      const Key& key = with_context(
          where(entry.key), [&]() -> const Key& { return find_key(keys, entry.key.Scalar()); });
      if (key.name == "source_options") {
        draft.source_options = read_options(entry.value);
      } else if (key.name == "store_options") {
        draft.store_options = read_options(entry.value);
      } else if (key.name == "loaders" && entry.value.IsSequence()) {
        for (const YAML::Node& arm : entry.value) draft.arms.push_back(read_arm(entry.key, arm));
      } else if (key.type == KeyType::kWord && !entry.value.IsSequence()) {
        draft.set(key.name, scalar(entry.key, entry.value));
      } else {
        draft.values[key.name] = scalars(entry);
      }
    }
    return draft;
  }

  StorageOptions read_options(const YAML::Node& node) {
    StorageOptions options;
    for (const auto& [name, entry] : mapping(node)) options[name] = scalar(entry.key, entry.value);
    return options;
  }

  std::string origin_;
  size_t values_ = 0;
};

/// Whether content stands both before and after a `---` line.
bool has_second_document(const std::string& text) {
  bool content = false;
  bool ended = false;
  for (const std::string& line : split(text, '\n')) {
    const std::string_view bare = trim(line);
    if (line.starts_with("---")) {
      ended = content;
    } else if (bare.find(':') != std::string_view::npos && !bare.starts_with('#')) {
      if (ended) return true;
      content = true;
    }
  }
  return false;
}

/// For what pasting does to YAML, and the parser's message does not name.
const char* likely_remedy(std::string_view text) {
  const auto has = [&](std::string_view part) { return text.find(part) != std::string_view::npos; };
  if (has("\n\t")) return "; indent with spaces, not tabs";
  if (has("\u00a0")) return "; replace its no-break spaces (U+00A0) with plain ones";
  if (has("```")) return "; remove the ``` lines around it";
  return "";
}

}  // namespace

Suite parse_suite(const std::string& text, const std::string& origin) {
  std::string yaml = text;
  // YAML lets a lone CR end a line; yaml-cpp does not.
  if (text.find('\n') == std::string::npos) std::ranges::replace(yaml, '\r', '\n');
  try {
    // Not LoadAll: on some invalid input, such as a leading comma, it never returns.
    const YAML::Node root = YAML::Load(yaml);
    if (has_second_document(yaml)) {
      fail(ErrorKind::kUsage, "{}: holds several YAML documents; put all cases in one", origin);
    }
    return SuiteReader(origin).read(root);
  } catch (const YAML::Exception& error) {
    // yaml-cpp reports its limit on depth with this message.
    const bool deep = error.msg == YAML::ErrorMsg::BAD_FILE;
    fail(ErrorKind::kUsage, "{}:{}: not valid YAML: {}{}", origin, error.mark.line + 1,
         deep ? "it is nested too deeply" : error.msg, likely_remedy(yaml));
  }
}

ArmDraft parse_arm(const std::string& text) {
  try {
    const YAML::Node node = YAML::Load(text);
    return SuiteReader("arm").read_arm(node, node);
  } catch (const YAML::Exception& error) {
    fail(ErrorKind::kUsage, "not valid YAML: {}", error.msg);
  }
}

Suite load_suite(const std::string& file_or_name) {
  std::error_code unreadable;
  const auto status = std::filesystem::status(file_or_name, unreadable);
  if (exists(status) && !is_directory(status)) {
    return parse_suite(read_file(file_or_name, kMaxSuiteBytes), file_or_name);
  }
  std::vector<std::string> names;
  for (const auto& [name, text] : shipped_suites()) {
    if (name == lowercase(file_or_name)) return parse_suite(text, name);
    names.push_back(name);
  }
  fail(ErrorKind::kNotFound, "{}: no such file, and no shipped suite of that name; {}",
       file_or_name, suggestion(file_or_name, names));
}

}  // namespace headrace::bench
