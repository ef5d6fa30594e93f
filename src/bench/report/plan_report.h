#pragma once

#include <string>

#include "bench/report/document.h"
#include "tensor/plan_summary.h"

namespace headrace::bench {

std::string plan_json(const PlanSummary& plan);
/// Consecutive hosts with the same figures share a row.
Section plan_section(const PlanSummary& plan, const std::string& sharding);

}  // namespace headrace::bench
