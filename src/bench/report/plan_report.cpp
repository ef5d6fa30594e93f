#include "bench/report/plan_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/units.h"
#include "bench/support/json.h"

namespace headrace::bench {

std::string plan_json(const PlanSummary& plan) {
  Json hosts = Json::array();
  for (const HostPlan& host : plan.hosts) {
    hosts.push_back({{"host", hosts.size()},
                     {"first_rank", host.first_rank},
                     {"ranks", host.ranks},
                     {"bytes_needed", host.bytes_needed},
                     {"bytes_held", host.bytes_held},
                     {"bytes_read", host.bytes_read},
                     {"num_reads", host.num_reads},
                     {"bytes_exchanged", host.bytes_exchanged}});
  }
  return dump({{"logical_bytes", plan.logical_bytes},
               {"bytes_read", plan.bytes_read},
               {"num_reads", plan.num_reads},
               {"bytes_exchanged", plan.bytes_exchanged},
               {"hosts", std::move(hosts)}},
              2);
}

Section plan_section(const PlanSummary& plan, const std::string& sharding) {
  Table table{{"host", "ranks", "needed", "read", "exchanged", "requests", "memory"}};
  size_t first_alike = 0;
  for (size_t i = 0; i < plan.hosts.size(); ++i) {
    const HostPlan& host = plan.hosts[i];
    std::vector<std::string> row{std::to_string(i),
                                 std::to_string(host.ranks),
                                 format_bytes(host.bytes_needed),
                                 format_bytes(host.bytes_read),
                                 format_bytes(host.bytes_exchanged),
                                 format_count(host.num_reads),
                                 format_bytes(host.bytes_held)};
    if (i > 0 && std::equal(row.begin() + 1, row.end(), table.rows.back().begin() + 1)) {
      table.rows.back()[0] = fmt::format("{}-{}, each", first_alike, i);
    } else {
      first_alike = i;
      table.rows.push_back(std::move(row));
    }
  }
  const int ranks = plan.hosts.back().first_rank + plan.hosts.back().ranks;
  const double times =
      static_cast<double>(plan.bytes_read) / std::max<double>(plan.logical_bytes, 1);
  return {fmt::format("{} of tensors, {} over {}", format_bytes(plan.logical_bytes), sharding,
                      counted(ranks, "rank")),
          {fmt::format("Reads {} ({:.2f} times the size) in {} requests, headers aside.",
                       format_bytes(plan.bytes_read), times, format_count(plan.num_reads))},
          {std::move(table)}};
}

}  // namespace headrace::bench
