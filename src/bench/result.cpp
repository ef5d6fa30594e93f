#include "bench/result.h"

#include <cmath>
#include <filesystem>

#include "base/bytes.h"
#include "base/error.h"
#include "base/file.h"
#include "bench/json.h"

namespace headrace {

void to_json(nlohmann::json& json, const RequestRecord& record) {
  const auto microseconds = [](double seconds) { return std::round(seconds * 1e6) / 1e6; };
  json = {microseconds(record.start), microseconds(record.first_byte), microseconds(record.end),
          record.bytes, record.status};
}

void from_json(const nlohmann::json& json, RequestRecord& record) {
  record = {json.at(0), json.at(1), json.at(2), json.at(3), json.at(4)};
}

}  // namespace headrace

namespace headrace::bench {

void to_json(Json& json, const Params& params) {
  json = Json::object();
  for (const auto& entry : params.values) {
    std::visit([&](const auto& value) { json[entry.first] = value; }, entry.second);
  }
}

void from_json(const Json& json, Params& params) {
  for (const auto& [key, value] : json.items()) {
    if (value.is_boolean()) params.values[key] = value.get<bool>();
    if (value.is_number_integer()) params.values[key] = value.get<int64_t>();
    if (value.is_number_float()) params.values[key] = value.get<double>();
    if (value.is_string()) params.values[key] = value.get<std::string>();
  }
}

std::string dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

// A status that this version does not know reads as the first one.
NLOHMANN_JSON_SERIALIZE_ENUM(ArmStatus, {{ArmStatus::kFailed, "failed"},
                                         {ArmStatus::kOk, "ok"},
                                         {ArmStatus::kSkipped, "skipped"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(RankRun, rank, host, seconds, cpu_seconds,
                                                peak_rss_bytes, bytes_needed, bytes_read,
                                                bytes_written, num_reads, reported_bytes_read,
                                                reported_num_reads, bytes_exchanged, retries,
                                                metrics)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(StoreCount, bytes, requests, write_requests)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Run, seconds, cpu_seconds, logical_bytes, samples,
                                                store, ranks, metrics)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Timeline, from_server, complete, ranks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ArmResult, loader, status, message, overrides,
                                                versions, runs, timeline)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(CaseResult, name, workload, params, description,
                                                store, fixture, notes, host_bytes_needed, arms)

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
  for (const CaseResult& each : result.cases) check_runs(each);
  return result;
}

}  // namespace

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
