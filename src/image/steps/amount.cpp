#include "image/steps/amount.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/error.h"

namespace headrace::image::steps {

Amount::Amount(double value) : Amount(value, value, [value](Random&) { return value; }) {}

Amount::Amount(double low, double high, std::function<double(Random&)> draw)
    : low_(low), high_(high), draw_(std::move(draw)) {
  if (!std::isfinite(low) || !std::isfinite(high) || low > high) {
    fail(ErrorKind::kUsage, "an amount from {} to {}; give finite numbers, the lower first", low,
         high);
  }
}

Amount Amount::uniform(const Amount& low, const Amount& high) {
  return {std::min(low.low_, high.low_), std::max(low.high_, high.high_), [=](Random& random) {
            const double from = low(random);
            const double to = high(random);
            return std::lerp(from, to, random.uniform());
          }};
}

Amount Amount::normal(double mean, double deviation) {
  constexpr double kReach = 8.6;  // Of a draw from 53 bits, in deviations.
  return {mean - kReach * deviation, mean + kReach * deviation, [=](Random& random) {
            const double radius = std::sqrt(-2 * std::log(1 - random.uniform()));
            return mean + deviation * radius * std::cos(2 * std::numbers::pi * random.uniform());
          }};
}

Amount Amount::one_of(std::vector<Amount> amounts, std::vector<double> weights) {
  weights = checked_weights(std::move(weights), amounts.size());
  const double low = std::ranges::min_element(amounts, {}, &Amount::low_)->low_;
  const double high = std::ranges::max_element(amounts, {}, &Amount::high_)->high_;
  return {low, high, [amounts = std::move(amounts), weights = std::move(weights)](Random& random) {
            return amounts[pick(weights, random)](random);
          }};
}

Amount Amount::clamped(double low, double high) const {
  if (!(low <= high)) fail(ErrorKind::kUsage, "cannot clamp from {} down to {}", low, high);
  return {
      std::clamp(low_, low, high), std::clamp(high_, low, high),
      [low, high, draw = draw_](Random& random) { return std::clamp(draw(random), low, high); }};
}

Amount Amount::scaled(double factor, double offset) const {
  const double from = low_ * factor + offset;
  const double to = high_ * factor + offset;
  return {std::min(from, to), std::max(from, to), [factor, offset, draw = draw_](Random& random) {
            return draw(random) * factor + offset;
          }};
}

Amount Amount::truncated() const {
  return {std::trunc(low_), std::trunc(high_),
          [draw = draw_](Random& random) { return std::trunc(draw(random)); }};
}

void Amount::require_within(const char* what, double low, double high) const {
  if (low_ >= low && high_ <= high) return;
  fail(ErrorKind::kUsage, "{} can be {}; keep it from {} to {}", what, low_ < low ? low_ : high_,
       low, high);
}

std::vector<double> checked_weights(std::vector<double> weights, size_t count) {
  if (weights.empty()) weights.assign(count, 1);
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (weights.size() != count || !(total > 0) || !std::isfinite(total) ||
      std::ranges::min(weights) < 0) {
    fail(ErrorKind::kUsage,
         "cannot choose among {} with these weights; give one for each, none negative, not all 0",
         count);
  }
  return weights;
}

size_t pick(const std::vector<double>& weights, Random& random, uint64_t excluded) {
  const auto weight = [&](size_t i) { return i < 64 && (excluded >> i & 1) != 0 ? 0 : weights[i]; };
  double left = 0;
  for (size_t i = 0; i < weights.size(); ++i) left += weight(i);
  left *= random.uniform();
  size_t picked = 0;
  for (size_t i = 0; i < weights.size() && left >= 0; ++i) {
    if (weight(i) > 0) picked = i;
    left -= weight(i);
  }
  return picked;
}

}  // namespace headrace::image::steps
