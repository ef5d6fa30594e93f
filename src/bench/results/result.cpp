#include "bench/results/result.h"

#include <algorithm>
#include <filesystem>
#include <limits>

#include "base/bytes.h"
#include "base/error.h"
#include "base/file.h"
#include "bench/support/json.h"

namespace headrace::bench {

// A status that this version does not know reads as the first one.
NLOHMANN_JSON_SERIALIZE_ENUM(ArmStatus, {{ArmStatus::kFailed, "failed"},
                                         {ArmStatus::kOk, "ok"},
                                         {ArmStatus::kSkipped, "skipped"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Role, {{Role::kPeer, "peer"},
                                    {Role::kOurs, "headrace"},
                                    {Role::kCeiling, "ceiling"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(RankRun, rank, host, seconds, cpu_seconds,
                                                peak_rss_bytes, bytes_needed, bytes_read,
                                                bytes_written, num_reads, reported_bytes_read,
                                                reported_num_reads, bytes_exchanged, retries,
                                                metrics)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(StoreCount, bytes, requests, write_requests,
                                                cpu_seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Run, seconds, cpu_seconds, logical_bytes, samples,
                                                store, ranks, metrics)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Timeline, from_server, complete, ranks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ArmResult, loader, role, status, message, overrides,
                                                definition, versions, runs, timeline)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(CaseResult, name, workload, params, description,
                                                store, fixture, notes, host_bytes_needed, arms,
                                                cores, sweep, swept)

namespace {

constexpr size_t kMaxResultBytes = kGiB;
constexpr int kMaxDepth = 32;

void check_runs(const CaseResult& result) {
  for (const ArmResult& arm : result.arms) {
    for (const Run& run : arm.runs) {
      if (run.seconds > 0) continue;
      fail(ErrorKind::kInvalidData, "a run of '{}' in '{}' has no positive `seconds`", arm.loader,
           result.name);
    }
  }
}

/// The parser's own callback could tell too, but with one it takes quadratic time.
void check_depth(std::string_view json) {
  int64_t depth = 0;
  for (size_t i = 0; i < json.size(); ++i) {
    if (json[i] == '"') {
      for (++i; i < json.size() && json[i] != '"';) i += json[i] == '\\' ? 2 : 1;
    } else if (json[i] == '}' || json[i] == ']') {
      --depth;
    } else if ((json[i] == '{' || json[i] == '[') && ++depth > kMaxDepth) {
      fail(ErrorKind::kInvalidData,
           "not a Headrace result: nested too deeply, past the limit of {} levels", kMaxDepth);
    }
  }
}

/// For a result that states none.
Role role_by_name(std::string_view arm) {
  if (arm == "ceiling") return Role::kCeiling;
  return arm.starts_with("headrace") ? Role::kOurs : Role::kPeer;
}

Result result_from(const Json& json) {
  if (!json.contains("schema") || !json.contains("cases")) {
    fail(ErrorKind::kInvalidData, "not a Headrace result: it lacks `schema` or `cases`");
  }
  if (json["schema"] != kResultSchema) {
    fail(ErrorKind::kInvalidData, "has schema {}, and this version reads {}; upgrade Headrace",
         dump(json["schema"]), kResultSchema);
  }
  Result result{.name = json.value("name", ""), .cases = json["cases"]};
  const Json environment = json.value("environment", Json::object());
  for (const auto& [key, value] : environment.items()) {
    result.environment[key] = value.is_string() ? value.get<std::string>() : dump(value);
  }
  for (size_t i = 0; i < result.cases.size(); ++i) {
    CaseResult& each = result.cases[i];
    check_runs(each);
    for (size_t a = 0; a < each.arms.size(); ++a) {
      ArmResult& arm = each.arms[a];
      if (!json["cases"][i]["arms"][a].contains("role")) arm.role = role_by_name(arm.loader);
    }
  }
  return result;
}

}  // namespace

std::optional<Timeline> make_timeline(std::vector<std::vector<RequestRecord>> ranks,
                                      bool from_server) {
  Timeline timeline{.from_server = from_server, .ranks = std::move(ranks)};
  std::vector<double> starts;
  double origin = std::numeric_limits<double>::infinity();
  for (auto& requests : timeline.ranks) {
    std::ranges::sort(requests, {}, &RequestRecord::start);
    if (!requests.empty()) origin = std::min(origin, requests.front().start);
  }
  for (auto& requests : timeline.ranks) {
    if (!from_server && !requests.empty()) origin = requests.front().start;
    for (RequestRecord& each : requests) {
      each = {each.start - origin, each.first_byte - origin, each.end - origin, each.bytes,
              each.status};
      starts.push_back(each.start);
    }
  }
  if (starts.empty()) return std::nullopt;
  if (starts.size() >= RequestLog::kCapacity) {
    timeline.complete = false;
    std::ranges::sort(starts);
    const double last = starts[RequestLog::kCapacity - 1];
    for (auto& requests : timeline.ranks) {
      std::erase_if(requests, [&](const RequestRecord& each) { return each.start > last; });
    }
  }
  return timeline;
}

std::string status_name(ArmStatus status) { return Json(status); }

std::string format_result(const Result& result) {
  const Json json{{"schema", kResultSchema},
                  {"name", result.name},
                  {"environment", result.environment},
                  {"cases", result.cases}};
  return dump(json) + '\n';
}

Result parse_result(const std::string& text, const std::string& origin) {
  try {
    return with_context(origin, [&] {
      check_depth(text);
      return result_from(Json::parse(text));
    });
  } catch (const Json::exception& error) {
    fail(ErrorKind::kInvalidData, "{}: not a Headrace result: {}", origin, error.what());
  }
}

Result read_result(const std::string& path) {
  std::error_code reported_by_open;
  const std::string file =
      std::filesystem::is_directory(path, reported_by_open) ? path + "/result.json" : path;
  return parse_result(read_file(file, kMaxResultBytes), file);
}

}  // namespace headrace::bench
