#include "tensor/cast.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>

#include "base/error.h"
#include "base/text.h"

namespace headrace {
namespace {

constexpr uint32_t kFloatSign = 0x80000000;
constexpr uint32_t kFloatInfinity = 0x7F800000;
constexpr uint32_t kHalfInfinity = 0x7C00;
/// A float has this many more bits of fraction than a half, and a bias that is this much larger.
constexpr int kExtraFractionBits = 13;
constexpr uint32_t kExtraBias = (127 - 15) << 23;
constexpr float kSmallestHalf = 0x1p-24F;

/// `bits` without its lowest `count`, rounded to the nearest and ties to even.
uint32_t round_off_bits(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

float float_of_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t bfloat16_of_float(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits & ~kFloatSign) > kFloatInfinity ? 0x7FC0 : round_off_bits(bits, 16);
}

float float_of_half(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7FFFU;
  uint32_t wide = (magnitude << kExtraFractionBits) + kExtraBias;
  if (magnitude >= kHalfInfinity) wide |= kFloatInfinity;
  if (magnitude < 0x400)
    wide = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * kSmallestHalf);
  return std::bit_cast<float>(wide | ((uint32_t{bits} << 16) & kFloatSign));
}

uint16_t half_of_float(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & ~kFloatSign;
  uint32_t half =
      std::min(round_off_bits(magnitude - kExtraBias, kExtraFractionBits), kHalfInfinity);
  if (magnitude > kFloatInfinity) half = 0x7E00;
  if (magnitude < std::bit_cast<uint32_t>(0x1p-14F)) {
    // Floats just above 0.5 lie kSmallestHalf apart, so the addition does the rounding.
    half = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) -
           std::bit_cast<uint32_t>(0.5F);
  }
  return half | ((bits & kFloatSign) >> 16);
}

/// Rounded to odd, so that rounding it to 16 bits gives what rounding `value` itself would.
float odd_float_of_double(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || std::isnan(value)) return nearest;
  const uint32_t overshoot = std::abs(nearest) > std::abs(value) ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - overshoot) | 1);
}

/// Neither side need be aligned.
template <typename From, typename To, typename Convert>
void convert_each(const void* source, void* destination, size_t count, Convert convert) {
  for (size_t i = 0; i < count; ++i) {
    From from;
    std::memcpy(&from, static_cast<const char*>(source) + i * sizeof(From), sizeof from);
    const To to = static_cast<To>(convert(from));
    std::memcpy(static_cast<char*>(destination) + i * sizeof(To), &to, sizeof to);
  }
}

void cast_to_floats(DType dtype, const std::byte* source, float* floats, size_t count) {
  switch (dtype) {
    case DType::kF16:
      return convert_each<uint16_t, float>(source, floats, count,
                                           [](uint16_t bits) { return float_of_half(bits); });
    case DType::kBF16:
      return convert_each<uint16_t, float>(source, floats, count,
                                           [](uint16_t bits) { return float_of_bfloat16(bits); });
    case DType::kF64:
      return convert_each<double, float>(source, floats, count, odd_float_of_double);
    default:
      return convert_each<float, float>(source, floats, count, std::identity());
  }
}

void cast_from_floats(const float* floats, DType dtype, std::byte* destination, size_t count) {
  switch (dtype) {
    case DType::kF16:
      return convert_each<float, uint16_t>(floats, destination, count,
                                           [](float value) { return half_of_float(value); });
    case DType::kBF16:
      return convert_each<float, uint16_t>(floats, destination, count,
                                           [](float value) { return bfloat16_of_float(value); });
    case DType::kF64:
      return convert_each<float, double>(floats, destination, count, std::identity());
    default:
      return convert_each<float, float>(floats, destination, count, std::identity());
  }
}

}  // namespace

bool can_cast(DType dtype) {
  return dtype == DType::kF16 || dtype == DType::kBF16 || dtype == DType::kF32 ||
         dtype == DType::kF64;
}

DType parse_cast_dtype(std::string_view name) {
  std::string text = lowercase(trim(name));
  if (text.starts_with("fp")) text.replace(0, 2, "float");
  const std::optional<DType> dtype = dtype_from_name(text == "bf16" ? "bfloat16" : text);
  if (dtype && can_cast(*dtype)) return *dtype;
  fail(ErrorKind::kUsage, "cannot convert to '{}'; choose from bfloat16, float16, float32, float64",
       printable(name));
}

void cast_elements(DType from, const std::byte* source, DType to, std::byte* destination,
                   size_t count) {
  if (from == DType::kF64 && to == DType::kF32) {
    return convert_each<double, float>(source, destination, count, std::identity());
  }
  std::array<float, 4096> floats{};
  for (size_t done = 0; done < count; done += floats.size()) {
    const size_t batch = std::min(floats.size(), count - done);
    cast_to_floats(from, source + done * bits_of(from) / 8, floats.data(), batch);
    cast_from_floats(floats.data(), to, destination + done * bits_of(to) / 8, batch);
  }
}

}  // namespace headrace
