#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace headrace {

/// A bijection on 64-bit words that spreads every input bit (the SplitMix64 finaliser).
constexpr uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

/// Folds `value` into a running hash.
constexpr uint64_t mix(uint64_t hash, uint64_t value) {
  return mix(hash + 0x9e3779b97f4a7c15 + mix(value));
}

/// Not cryptographic, but the same in every build, so it may be stored.
constexpr uint64_t hash_text(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return mix(hash);
}

/// A seeded stream that, unlike <random>'s distributions, is the same with every standard library.
class Random {
 public:
  explicit constexpr Random(uint64_t seed) : state_(seed) {}

  constexpr uint64_t next() { return mix(state_ += 0x9e3779b97f4a7c15); }
  /// In [0, 1).
  constexpr double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }
  /// In [0, bound).
  constexpr uint64_t below(uint64_t bound) {
    return static_cast<uint64_t>((static_cast<__uint128_t>(next()) * bound) >> 64);
  }

 private:
  uint64_t state_;
};

/// 16 unguessable hexadecimal digits, for names that must not collide.
std::string random_token();

}  // namespace headrace
