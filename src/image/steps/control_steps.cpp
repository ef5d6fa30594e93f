#include <algorithm>
#include <memory>

#include "base/error.h"
#include "image/steps/plan.h"

namespace headrace::image::steps {
namespace {

void refuse_calls(const Steps& steps) {
  if (std::ranges::any_of(steps, &Step::is_call)) {
    fail(ErrorKind::kUsage, "a call cannot be part of another step; let the function choose");
  }
}

void draw_each(const Steps& steps, Plan& plan, uint64_t seed) {
  for (size_t i = 0; i < steps.size(); ++i) steps[i].draw(plan, mix(seed, i));
}

}  // namespace

Step random_apply(Steps steps, double probability) {
  refuse_calls(steps);
  Amount(probability).require_within("a probability", 0, 1);
  return {[steps = std::move(steps), probability](Plan& plan, uint64_t seed) {
    Random random(seed);
    if (random.uniform() < probability) draw_each(steps, plan, random.next());
  }};
}

Step random_choice(Steps steps, std::vector<double> weights, int count, bool replace) {
  constexpr int kMaxDraws = 1024;
  constexpr size_t kMaxDistinct = 64;
  refuse_calls(steps);
  weights = checked_weights(std::move(weights), steps.size());
  const auto possible = std::ranges::count_if(weights, [](double weight) { return weight > 0; });
  Amount(count).require_within("the count of steps to choose", 0, replace ? kMaxDraws : possible);
  if (!replace && steps.size() > kMaxDistinct) {
    fail(ErrorKind::kUsage, "{} steps to choose from without replacement; give at most {}",
         steps.size(), kMaxDistinct);
  }
  return {[steps = std::move(steps), weights = std::move(weights), count, replace](Plan& plan,
                                                                                   uint64_t seed) {
    Random random(seed);
    uint64_t taken = 0;
    for (int i = 0; i < count; ++i) {
      const size_t chosen = pick(weights, random, taken);
      if (!replace) taken |= uint64_t{1} << chosen;
      steps[chosen].draw(plan, random.next());
    }
  }};
}

Step as_tensor(Steps steps) {
  refuse_calls(steps);
  return {[steps = std::move(steps)](Plan& plan, uint64_t seed) {
    const bool before = std::exchange(plan.tensor, true);
    draw_each(steps, plan, seed);
    plan.tensor = before;
  }};
}

Step call(const Transform& format, std::function<void(const Handover&)> function) {
  const auto callback = std::make_shared<const Callback>(Callback{format, std::move(function)});
  return {[callback](Plan& plan, uint64_t seed) {
            plan.callback = callback.get();
            plan.callback_seed = seed;
          },
          true};
}

}  // namespace headrace::image::steps
