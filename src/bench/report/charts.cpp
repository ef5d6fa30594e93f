#include "bench/report/charts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "base/units.h"
#include "bench/report/timeline.h"
#include "bench/results/figures.h"

namespace headrace::bench {
namespace {

constexpr double kWidth = 900;
constexpr double kLeft = 170;
constexpr double kRight = 790;
constexpr double kRow = 26;
constexpr size_t kMaxGroups = 16;
constexpr const char* kGrey = "#8a94a0";

/// Distinct also to people who confuse red and green.
const char* colour_of(size_t arm) {
  constexpr std::array kColours{"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#b8a400"};
  return kColours[arm % kColours.size()];
}

/// A drawing whose horizontal axis runs from 0 to `extent`, and that grows downwards.
class Canvas {
 public:
  Canvas(double extent, Unit unit) : extent_(std::max(extent, 1e-9)), unit_(unit) {}

  double x(double value) const { return kLeft + (kRight - kLeft) * value / extent_; }
  double top() const { return top_; }
  void advance(double height) { top_ += height; }

  template <typename... Args>
  void add(fmt::format_string<Args...> format, Args&&... args) {
    body_ += fmt::format(format, std::forward<Args>(args)...);
  }

  void text(double x, double y, std::string_view text, const char* anchor,
            const char* colour = "currentColor") {
    add(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="{}">{}</text>)", x, y + 4, anchor,
        colour, html_escaped(text));
  }

  /// A row with a label, a bar and its value.
  void bar(std::string_view label, double value, const char* colour) {
    text(kLeft - 8, top_ + kRow / 2, label, "end");
    add(R"(<rect x="{}" y="{:.1f}" width="{:.1f}" height="{}" fill="{}"/>)", kLeft, top_ + 4,
        x(value) - kLeft, kRow - 8, colour);
    text(kRight + 12, top_ + kRow / 2, format_figure(value, unit_), "start");
    advance(kRow);
  }

  std::string finish(std::string_view caption) {
    const std::string drawing = std::exchange(body_, "");
    const double decade = std::pow(10, std::floor(std::log10(extent_)));
    const double step = decade / (extent_ < 2 * decade ? 5 : (extent_ < 5 * decade ? 2 : 1));
    for (int tick = 0; tick * step <= extent_; ++tick) {
      add(R"(<path class="grid" d="M{:.1f} 0V{:.1f}"/>)", x(tick * step), top_);
      text(x(tick * step), top_ + 10, tick == 0 ? "0" : format_figure(tick * step, unit_),
           "middle");
    }
    return fmt::format(
        R"(<figure><figcaption>{}</figcaption><svg role="img" viewBox="0 0 {} {:.0f}">{}{}</svg></figure>)",
        html_escaped(caption), kWidth, top_ + 22, body_, drawing);
  }

 private:
  double extent_;
  Unit unit_;
  double top_ = 0;
  std::string body_;
};

/// One band, in which requests that overlap lie below each other.
void draw_requests(Canvas& canvas, size_t rank, const std::vector<RequestRecord>& requests,
                   const char* colour) {
  constexpr double kBand = 36;
  const std::vector<size_t> lanes = assign_lanes(requests);
  const double lane = kBand / (lanes.empty() ? 1 : std::ranges::max(lanes) + 1);
  std::string waiting;
  std::string flowing;
  std::string refused;
  std::string dropped;
  for (size_t i = 0; i < requests.size(); ++i) {
    const RequestRecord& each = requests[i];
    const auto stroke = [&](double from, double to) {
      return fmt::format("M{:.1f} {:.2f}h{:.1f}", canvas.x(from),
                         canvas.top() + (lanes[i] + 0.5) * lane,
                         std::max(canvas.x(to) - canvas.x(from) - 0.5, 0.5));
    };
    const RequestOutcome outcome = outcome_of(each);
    if (outcome == RequestOutcome::kAnswered) {
      waiting += stroke(each.start, each.first_byte);
      flowing += stroke(each.first_byte, each.end);
    } else {
      (outcome == RequestOutcome::kUnanswered ? dropped : refused) += stroke(each.start, each.end);
    }
  }
  const auto draw = [&](const std::string& path, const char* paint, const char* more) {
    if (path.empty()) return;
    canvas.add(R"(<path stroke="{}" stroke-width="{:.2f}"{} d="{}"/>)", paint, lane * 0.8, more,
               path);
  };
  draw(waiting, kGrey, "");
  draw(flowing, colour, "");
  draw(refused, "#d11", "");
  draw(dropped, kGrey, R"( stroke-dasharray="2")");
  canvas.text(kLeft - 8, canvas.top() + kBand / 2, fmt::format("rank {}", rank), "end");
  canvas.text(kRight + 12, canvas.top() + kBand / 2, counted(requests.size(), "request"), "start");
  canvas.advance(kBand + 6);
}

}  // namespace

std::string html_escaped(std::string_view text) {
  std::string escaped;
  for (const char c : printable(text)) {
    const bool special = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    escaped += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return escaped;
}

std::string time_chart(const CaseResult& result) {
  double longest = 0;
  for (const ArmResult& arm : result.arms) {
    for (const Run& run : arm.runs) longest = std::max(longest, run.seconds);
  }
  if (longest == 0) return "";
  Canvas canvas(longest, Unit::kSeconds);
  for (size_t i = 0; i < result.arms.size(); ++i) {
    const ArmResult& arm = result.arms[i];
    const std::optional<double> seconds = median_of(arm, run_seconds);
    if (!seconds) continue;
    canvas.bar(arm.loader, *seconds, colour_of(i));
    for (const Run& run : arm.runs) {
      canvas.add(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"/>)", canvas.x(run.seconds),
                 canvas.top() - kRow / 2);
    }
  }
  const ArmResult* ceiling = best_ceiling(result);
  if (ceiling != nullptr) {
    canvas.add(R"(<path class="mark" d="M{:.1f} 0V{:.1f}"/>)",
               canvas.x(*median_of(*ceiling, run_seconds)), canvas.top());
  }
  return canvas.finish(std::string("Median time, with a dot for each run.") +
                       (ceiling != nullptr ? " The dashed line is the ceiling." : ""));
}

std::string bytes_chart(const CaseResult& result) {
  struct Bar {
    std::string label;
    double bytes;
    const char* colour;
  };
  std::vector<Bar> bars;
  const size_t hosts = std::min(result.host_bytes_needed.size(), kMaxGroups);
  for (size_t host = 0; host < hosts; ++host) {
    bars.push_back({fmt::format("host {} needs", host),
                    static_cast<double>(result.host_bytes_needed[host]), kGrey});
    for (size_t i = 0; i < result.arms.size(); ++i) {
      const auto read = median_of(result.arms[i], sum_of(&RankRun::bytes_read, host));
      if (read > 0) bars.push_back({result.arms[i].loader, *read, colour_of(i)});
    }
  }
  if (bars.size() == hosts) return "";
  Canvas canvas(std::ranges::max(bars, {}, &Bar::bytes).bytes, Unit::kBytes);
  for (const Bar& bar : bars) canvas.bar(bar.label, bar.bytes, bar.colour);
  return canvas.finish("Bytes that each host needs, and that each loader read for it.");
}

std::string throughput_chart(const CaseResult& result) {
  constexpr size_t kSteps = 40;
  constexpr double kHeight = 160;
  constexpr double kMargin = 10;
  std::vector<std::vector<double>> rates(result.arms.size());
  double longest = 0;
  double highest = 0;
  for (size_t i = 0; i < rates.size(); ++i) {
    const std::optional<Timeline>& timeline = result.arms[i].timeline;
    if (!timeline || duration_of(*timeline) <= 0) continue;
    rates[i] = throughput_over_time(*timeline, duration_of(*timeline), kSteps);
    longest = std::max(longest, duration_of(*timeline));
    highest = std::max(highest, std::ranges::max(rates[i]));
  }
  if (highest == 0) return "";
  Canvas canvas(longest, Unit::kSeconds);
  for (const double share : {0.5, 1.0}) {
    const double y = kMargin + kHeight * (1 - share);
    canvas.add(R"(<path class="grid" d="M{} {}H{}"/>)", kLeft, y, kRight);
    canvas.text(kLeft - 8, y, format_bytes(highest * share) + "/s", "end");
  }
  double legend = kMargin;
  for (size_t i = 0; i < rates.size(); ++i) {
    if (rates[i].empty()) continue;
    const double step = duration_of(*result.arms[i].timeline) / kSteps;
    canvas.add(R"(<polyline stroke="{}" points=")", colour_of(i));
    for (size_t k = 0; k < kSteps; ++k) {
      canvas.add("{:.1f},{:.1f} ", canvas.x((k + 0.5) * step),
                 kMargin + kHeight * (1 - rates[i][k] / highest));
    }
    canvas.add(R"("/>)");
    canvas.text(kRight + 12, legend, result.arms[i].loader, "start", colour_of(i));
    legend += 18;
  }
  canvas.advance(kMargin + kHeight);
  return canvas.finish("Throughput during the last run.");
}

std::string timeline_charts(const CaseResult& result) {
  double longest = 0;
  bool complete = true;
  for (const ArmResult& arm : result.arms) {
    if (!arm.timeline) continue;
    longest = std::max(longest, duration_of(*arm.timeline));
    complete = complete && arm.timeline->complete;
  }
  if (longest == 0) return "";
  Canvas canvas(longest, Unit::kSeconds);
  for (size_t i = 0; i < result.arms.size(); ++i) {
    const std::optional<Timeline>& timeline = result.arms[i].timeline;
    if (!timeline) continue;
    canvas.text(kLeft, canvas.top() + kRow / 2, result.arms[i].loader, "start", colour_of(i));
    canvas.advance(kRow);
    for (size_t rank = 0; rank < std::min(timeline->ranks.size(), kMaxGroups); ++rank) {
      draw_requests(canvas, rank, timeline->ranks[rank], colour_of(i));
    }
  }
  return canvas.finish(fmt::format(
      "The {}requests of the last run. Grey waits for the first byte, and red was refused. Dotted "
      "ones were dropped before a reply, as when a second try wins the race.",
      complete ? "" : "first "));
}

}  // namespace headrace::bench
