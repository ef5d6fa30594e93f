#include "serve/storage/crc32c.h"

#include <endian.h>
#include <openssl/evp.h>

#include <array>
#include <cstring>

namespace headrace::serve {
namespace {

constexpr std::array<uint32_t, 256> kTable = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < table.size(); ++byte) {
    uint32_t value = byte;
    for (int bit = 0; bit < 8; ++bit) value = (value >> 1) ^ (value % 2 * 0x82f63b78);
    table[byte] = value;
  }
  return table;
}();

#ifdef __x86_64__
/// Consumes the whole words of `bytes`, twenty times as fast as the table.
[[gnu::target("sse4.2")]] uint32_t add_words(uint32_t state, std::string_view& bytes) {
  for (uint64_t word = 0; bytes.size() >= sizeof word; bytes.remove_prefix(sizeof word)) {
    std::memcpy(&word, bytes.data(), sizeof word);
    state = __builtin_ia32_crc32di(state, word);
  }
  return state;
}
#endif

}  // namespace

void Crc32c::add(std::string_view bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("sse4.2")) state_ = add_words(state_, bytes);
#endif
  for (const char byte : bytes) state_ = (state_ >> 8) ^ kTable[(state_ ^ byte) & 0xff];
}

std::string Crc32c::base64() const {
  const uint32_t value = htobe32(~state_);
  std::array<unsigned char, 9> text{};
  EVP_EncodeBlock(text.data(), reinterpret_cast<const unsigned char*>(&value), sizeof value);
  return {text.begin(), text.end() - 1};
}

}  // namespace headrace::serve
