#include "base/checksum.h"

#include <isa-l/crc.h>

#include <algorithm>
#include <array>

#include "base/crc64.h"

namespace headrace {
namespace {

/// All three are reflected: the highest bit of a word stands for x^0.
struct CrcPolynomial {
  std::string_view name;
  uint64_t terms;
  uint64_t one;

  constexpr uint64_t multiply(uint64_t a, uint64_t b) const {
    uint64_t product = 0;
    for (uint64_t bit = one; bit != 0; bit >>= 1) {
      if ((a & bit) != 0) product ^= b;
      b = (b >> 1) ^ (b % 2 * terms);
    }
    return product;
  }
};

/// In the order of CrcKind.
constexpr std::array<CrcPolynomial, 3> kCrcPolynomials{{
    {"CRC32", 0xedb88320, uint64_t{1} << 31},
    {"CRC32C", 0x82f63b78, uint64_t{1} << 31},
    {"CRC64NVME", 0x9a6c9329ac4bc9b5, uint64_t{1} << 63},
}};

/// For each kind and each n, the factor that moves a CRC past 2^n bytes.
constexpr auto kCrcShifts = [] {
  std::array<std::array<uint64_t, 64>, kCrcPolynomials.size()> shifts{};
  for (size_t kind = 0; kind < shifts.size(); ++kind) {
    uint64_t factor = kCrcPolynomials[kind].one >> 8;
    for (uint64_t& shift : shifts[kind]) {
      shift = factor;
      factor = kCrcPolynomials[kind].multiply(factor, factor);
    }
  }
  return shifts;
}();

}  // namespace

std::string_view name_of(CrcKind kind) { return kCrcPolynomials[static_cast<size_t>(kind)].name; }

void Checksum::add(Bytes bytes) {
  while (!bytes.empty()) {
    // ISA-L's CRC32C takes an int for the length.
    const size_t size = std::min(bytes.size(), kGiB);
    auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    if (kind == CrcKind::kCrc32) {
      value = crc32_gzip_refl(value, data, size);
    } else if (kind == CrcKind::kCrc32c) {
      value = ~crc32_iscsi(data, static_cast<int>(size), ~static_cast<uint32_t>(value));
    } else {
      value = crc64_nvme(value, bytes.first(size));
    }
    bytes = bytes.subspan(size);
  }
}

void Checksum::append(uint64_t next, uint64_t size) {
  const auto index = static_cast<size_t>(kind);
  for (size_t bit = 0; size != 0 && value != 0; ++bit, size >>= 1) {
    if (size % 2 != 0) value = kCrcPolynomials[index].multiply(kCrcShifts[index][bit], value);
  }
  value ^= next;
}

}  // namespace headrace
