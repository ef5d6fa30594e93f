#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace headrace {

// clang-format off
enum class DType : uint8_t {
  kF4, kF6E2M3, kF6E3M2,
  kBool, kU8, kI8, kF8E5M2, kF8E4M3, kF8E8M0, kF8E4M3Fnuz, kF8E5M2Fnuz,
  kI16, kU16, kF16, kBF16,
  kI32, kU32, kF32, kC32,
  kI64, kU64, kF64, kC64,
  kC128,
};
// clang-format on

int bits_of(DType dtype);
/// The name that torch, JAX and ml_dtypes use, such as "bfloat16".
std::string_view name_of(DType dtype);
/// The name in a safetensors header, such as "BF16"; empty if that format lacks the type.
std::string_view safetensors_name_of(DType dtype);

std::optional<DType> dtype_from_name(std::string_view name);
std::optional<DType> dtype_from_safetensors_name(std::string_view name);

}  // namespace headrace
