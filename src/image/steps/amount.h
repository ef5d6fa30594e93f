#pragma once

#include <functional>
#include <vector>

#include "base/random.h"

namespace headrace::image::steps {

/// How much of something a step does: a number, or a distribution that each image draws from.
class Amount {
 public:
  Amount(double value);  // NOLINT(google-explicit-constructor)

  static Amount uniform(const Amount& low, const Amount& high);
  static Amount normal(double mean, double deviation);
  /// Without `weights`, each is as likely as the others.
  static Amount one_of(std::vector<Amount> amounts, std::vector<double> weights = {});

  Amount clamped(double low, double high) const;
  /// Times `factor`, plus `offset`.
  Amount scaled(double factor, double offset = 0) const;
  /// Rounded towards zero.
  Amount truncated() const;

  double operator()(Random& random) const { return draw_(random); }
  /// Throws kUsage, naming `what`, if a draw could lie outside these bounds.
  void require_within(const char* what, double low, double high) const;

 private:
  Amount(double low, double high, std::function<double(Random&)> draw);

  double low_;
  double high_;
  std::function<double(Random&)> draw_;
};

/// `weights`, or `count` ones if it is empty. Throws kUsage unless something can be picked.
std::vector<double> checked_weights(std::vector<double> weights, size_t count);
/// An index, each as likely as its weight. Bit `i` of `excluded` rules out index `i`.
size_t pick(const std::vector<double>& weights, Random& random, uint64_t excluded = 0);

}  // namespace headrace::image::steps
