#include "bench/session/suite.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "bench/workloads/workload.h"

namespace headrace::bench {
namespace {

bool has_key(const std::vector<Key>& keys, const std::string& name) {
  return std::ranges::find(keys, name, &Key::name) != keys.end();
}

Arm check_arm(const ArmDraft& draft, const Workload& workload) {
  std::vector<Key> keys;
  for (const char* name : {"name", "loader", "program", "python", "function", "command"}) {
    keys.push_back({.name = name, .type = KeyType::kText});
  }
  for (const Key& key : keys_of(workload)) {
    if (key.per_arm) keys.push_back(key);
  }
  Arm arm;
  for (const auto& [name, values] : draft) {
    const Key& key = find_key(keys, name);
    if (key.name == "command") {
      arm.command = values;
    } else if (values.size() != 1) {
      fail(ErrorKind::kUsage, "{} takes one value in an arm; add an arm for each", key.name);
    } else {
      arm.overrides.values[key.name] = with_context(key.name, [&] { return key.parse(values[0]); });
    }
  }
  const auto take = [&](const char* name) {
    auto node = arm.overrides.values.extract(name);
    return node ? std::get<std::string>(node.mapped()) : std::string();
  };
  arm.name = take("name");
  const std::string loader = take("loader");
  arm.program = take("program");
  arm.python = take("python");
  const std::string function = take("function");
  if (loader.empty() + function.empty() + arm.command.empty() != 2) {
    fail(ErrorKind::kUsage, "an arm needs exactly one of loader, function and command");
  }
  arm.loader = loader.empty() ? Loader{.driver = function} : find_loader(workload, loader);
  if (arm.name.empty()) arm.name = loader.empty() ? function : arm.loader.name;
  if (arm.name.empty()) arm.name = arm.command.back();
  return arm;
}

std::vector<Arm> check_arms(const CaseDraft& draft, const Workload& workload) {
  std::vector<Arm> arms;
  if (draft.arms.empty()) {
    fail(ErrorKind::kUsage, "loaders: the list is empty; name a loader or leave the key out");
  }
  for (const ArmDraft& arm : draft.arms) {
    Arm checked = check_arm(arm, workload);
    if (std::ranges::find(arms, checked.name, &Arm::name) != arms.end()) {
      fail(ErrorKind::kUsage, "two arms are called '{}'; give each its own name", checked.name);
    }
    arms.push_back(std::move(checked));
  }
  return arms;
}

/// The last part of a source: "small" for "model:small", "gpt2" for "hf://owner/gpt2".
std::string short_name(std::string_view source) {
  source = source.substr(0, source.find('?'));
  while (source.ends_with('/')) source.remove_suffix(1);
  if (source.starts_with("model:")) return std::string(source.substr(source.find(':') + 1));
  return std::string(source.substr(source.find_last_of("/@") + 1));
}

std::string sweep_label(const Key& key, std::string_view text) {
  text = trim(text);
  if (key.type == KeyType::kWord) return short_name(format_value(key.parse(text)));
  if (key.name == "source") return short_name(text);
  return fmt::format("{}={}", key.name, key.type == KeyType::kText ? short_name(text) : text);
}

/// Replaces `cases` with one copy of each for every value of `key`.
void sweep(std::vector<Case>& cases, const Key& key, const std::vector<std::string>& values) {
  if (values.empty()) fail(ErrorKind::kUsage, "the list is empty; give a value or leave it out");
  if (cases.size() * values.size() > kMaxCases) {
    fail(ErrorKind::kUsage, "the sweep has more than {} cases; split the suite", kMaxCases);
  }
  std::vector<Case> swept;
  for (const Case& base : cases) {
    for (const std::string& text : values) {
      Case& point = swept.emplace_back(base);
      point.params.values[key.name] = key.parse(text);
      if (values.size() == 1) continue;
      point.swept.push_back(key.name);
      point.name += (point.name.empty() ? "" : "/") + sweep_label(key, text);
    }
  }
  cases = std::move(swept);
}

std::vector<Case> expand_case(const CaseDraft& draft) {
  const Workload& workload = find_workload(draft.workload);
  const std::vector<Key> keys = keys_of(workload);
  auto values = draft.values;
  for (const Key& key : keys) {
    if (!key.default_value.empty()) values.insert({key.name, {key.default_value}});
  }
  if (!values.contains("source")) {
    fail(ErrorKind::kUsage, "no source; give a URL, a path or a fixture such as model:small");
  }
  std::string name = draft.name;
  if (name.empty() && values["source"].size() == 1) name = short_name(trim(values["source"][0]));

  std::vector<Case> cases{{.name = name,
                           .workload = workload.name,
                           .arms = check_arms(draft, workload),
                           .source_options = draft.source_options,
                           .store_options = draft.store_options}};
  for (const Key& key : keys) {
    if (!values.contains(key.name)) continue;
    with_context(key.name, [&] { sweep(cases, key, values[key.name]); });
  }
  for (Case& point : cases) {
    if (workload.complete != nullptr) workload.complete(point);
    point.change<CommonSettings>([](CommonSettings& common) {
      if (common.ranks_per_host == 0 || common.ranks_per_host > common.ranks) {
        common.ranks_per_host = common.ranks;
      }
    });
  }
  return cases;
}

}  // namespace

void CaseDraft::set(std::string_view key, std::string_view text) {
  if (normalize_key(key) == "loaders") {
    arms.clear();
    for (const std::string& loader : split(text, ',')) arms.push_back({{"loader", {loader}}});
    return;
  }
  const std::vector<Key> keys = keys_of(find_workload(workload));
  const Key& found = find_key(keys, key);
  values[found.name] = found.split_sweep(text);
}

void set_everywhere(Suite& suite, std::string_view key, std::string_view text) {
  const std::string name = normalize_key(key);
  bool used = false;
  for (CaseDraft& draft : suite.cases) {
    if (name != "loaders" && !has_key(keys_of(find_workload(draft.workload)), name)) continue;
    draft.set(name, text);
    used = true;
  }
  if (!used) suite.cases.front().set(key, text);  // Throws, with a suggestion.
}

std::vector<Case> expand(const Suite& suite, const std::vector<std::string>& globs) {
  const auto matches = [](const std::string& glob, const std::string& name) {
    return fnmatch(glob.c_str(), name.c_str(), FNM_CASEFOLD) == 0 || name.starts_with(glob + '/');
  };
  std::vector<Case> cases;
  std::map<std::string, int> uses;
  std::vector<std::string> names;
  for (const CaseDraft& draft : suite.cases) {
    const auto body = [&] { return expand_case(draft); };
    for (Case& point : draft.origin.empty() ? body() : with_context(draft.origin, body)) {
      if (const int use = ++uses[point.name]; use > 1) point.name += fmt::format("#{}", use);
      point.sweep = static_cast<int>(&draft - suite.cases.data());
      names.push_back(point.name);
      const auto picks = [&](const std::string& glob) { return matches(glob, point.name); };
      if (globs.empty() || std::ranges::any_of(globs, picks)) cases.push_back(std::move(point));
    }
    if (names.size() > kMaxCases) {
      fail(ErrorKind::kUsage, "{} has more than {} cases; split it", suite.name, kMaxCases);
    }
  }
  for (const std::string& glob : globs) {
    if (std::ranges::none_of(names, [&](const std::string& name) { return matches(glob, name); })) {
      fail(ErrorKind::kUsage, "no case of {} matches '{}'; {}", suite.name, glob,
           suggestion(glob, names));
    }
  }
  return cases;
}

}  // namespace headrace::bench
