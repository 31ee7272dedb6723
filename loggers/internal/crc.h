#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace levin::internal {

/// CRC-32C, which TensorBoard's records carry and zlib lacks.
inline uint32_t castagnoli_crc(std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> remainders{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t rest = byte;
      for (int bit = 0; bit < 8; ++bit) rest = rest >> 1U ^ ((rest & 1U) != 0 ? 0x82F63B78 : 0);
      remainders[byte] = rest;
    }
    return remainders;
  }();
  uint32_t sum = ~0U;
  for (const char byte : bytes) sum = kTable[(sum ^ static_cast<uint8_t>(byte)) & 0xFFU] ^ sum >> 8U;
  return ~sum;
}

}  // namespace levin::internal
