#include "tensor/dtype.h"

#include <algorithm>
#include <array>

namespace headrace {
namespace {

struct Traits {
  int bits;
  std::string_view name;
  std::string_view safetensors_name;
};

/// In the order of DType.
constexpr auto kTraits = std::to_array<Traits>({
    {4, "float4_e2m1fn", "F4"},
    {6, "float6_e2m3fn", "F6_E2M3"},
    {6, "float6_e3m2fn", "F6_E3M2"},
    {8, "bool", "BOOL"},
    {8, "uint8", "U8"},
    {8, "int8", "I8"},
    {8, "float8_e5m2", "F8_E5M2"},
    {8, "float8_e4m3fn", "F8_E4M3"},
    {8, "float8_e8m0fnu", "F8_E8M0"},
    {8, "float8_e4m3fnuz", "F8_E4M3FNUZ"},
    {8, "float8_e5m2fnuz", "F8_E5M2FNUZ"},
    {16, "int16", "I16"},
    {16, "uint16", "U16"},
    {16, "float16", "F16"},
    {16, "bfloat16", "BF16"},
    {32, "int32", "I32"},
    {32, "uint32", "U32"},
    {32, "float32", "F32"},
    {32, "complex32", ""},
    {64, "int64", "I64"},
    {64, "uint64", "U64"},
    {64, "float64", "F64"},
    {64, "complex64", "C64"},
    {128, "complex128", ""},
});
static_assert(kTraits.size() == static_cast<size_t>(DType::kC128) + 1);

const Traits& traits_of(DType dtype) { return kTraits[static_cast<size_t>(dtype)]; }

std::optional<DType> find_dtype(std::string_view name, std::string_view Traits::* field) {
  const auto* found = std::ranges::find(kTraits, name, field);
  if (name.empty() || found == kTraits.end()) return std::nullopt;
  return static_cast<DType>(found - kTraits.begin());
}

}  // namespace

int bits_of(DType dtype) { return traits_of(dtype).bits; }
std::string_view name_of(DType dtype) { return traits_of(dtype).name; }
std::string_view safetensors_name_of(DType dtype) { return traits_of(dtype).safetensors_name; }

std::optional<DType> dtype_from_name(std::string_view name) {
  return find_dtype(name, &Traits::name);
}

std::optional<DType> dtype_from_safetensors_name(std::string_view name) {
  return find_dtype(name, &Traits::safetensors_name);
}

}  // namespace headrace
