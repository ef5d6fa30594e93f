#pragma once

#include <string>
#include <string_view>

#include "bench/results/result.h"

// Inline SVG for the HTML report. Each chart is empty where the case lacks its figures.
namespace headrace::bench {

std::string html_escaped(std::string_view text);

/// Each arm's median time with every run, against the ceiling.
std::string time_chart(const CaseResult& result);
/// For each host, the bytes that it needs and those that each arm read.
std::string bytes_chart(const CaseResult& result);
std::string throughput_chart(const CaseResult& result);
/// The requests of each rank of each arm, on one time axis.
std::string timeline_charts(const CaseResult& result);

}  // namespace headrace::bench
