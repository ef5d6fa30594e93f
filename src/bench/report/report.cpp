#include "bench/report/report.h"

#include "bench/cases/params.h"
#include "bench/report/card.h"
#include "bench/report/csv.h"
#include "bench/report/html.h"
#include "bench/report/summary.h"

namespace headrace::bench {

std::string render_report(const Result& result, std::string_view format) {
  const Key key{.name = "format", .choices = {"text", "markdown", "csv", "html"}};
  const std::string chosen = format_value(key.parse(format));
  if (chosen == "csv") return render_csv(result);
  if (chosen == "html") return render_html(result);

  const auto render = [&](const Section& section) {
    return chosen == "text" ? render_text(section) : render_markdown(section);
  };
  std::string text = render(summary_of(result));
  for (const CaseResult& each : result.cases) text += render(full_card_of(each));
  return text + render(environment_of(result));
}

}  // namespace headrace::bench
