// zlib's checksum alone would take longer than reading or writing the file, so long runs of bytes are
// first folded down to one block.
#include <levin/plugins/io/internal/zip/crc32.h>

#include <zlib.h>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include <cstring>

namespace levin::internal {
namespace {

uint32_t crc_by_zlib(const void* data, size_t size, uint32_t before) {
  return size == 0 ? before
                   : static_cast<uint32_t>(crc32_z(before, static_cast<const unsigned char*>(data), size));
}

#if defined(__x86_64__)
constexpr size_t kCrcLanes = 8;
constexpr size_t kCrcBlock = kCrcLanes * sizeof(__m128i);

// Bit-reversed, and modulo zip's polynomial.
constexpr int64_t crc_power_of_x(size_t exponent) {
  uint32_t value = 0x80000000;
  for (size_t i = 0; i < exponent; ++i) value = (value >> 1) ^ ((value & 1) != 0 ? 0xEDB88320 : 0);
  return int64_t{value} << 1;
}

// Carry-less products move a block's remainder onto the next block, until only the last is left.
__attribute__((target("pclmul"))) uint32_t crc_by_folding(const char* data, size_t blocks, uint32_t before) {
  constexpr int64_t kLow = crc_power_of_x(kCrcBlock * 8 + 32);
  constexpr int64_t kHigh = crc_power_of_x(kCrcBlock * 8 - 32);
  const __m128i factors = _mm_set_epi64x(kHigh, kLow);
  __m128i lanes[kCrcLanes];
  std::memcpy(lanes, data, kCrcBlock);
  lanes[0] = _mm_xor_si128(lanes[0], _mm_cvtsi32_si128(static_cast<int>(~before)));
  for (size_t block = 1; block < blocks; ++block) {
    const auto* next = reinterpret_cast<const __m128i*>(data + block * kCrcBlock);
    for (size_t i = 0; i < kCrcLanes; ++i) {
      const __m128i moved = _mm_xor_si128(_mm_clmulepi64_si128(lanes[i], factors, 0x00),
                                          _mm_clmulepi64_si128(lanes[i], factors, 0x11));
      lanes[i] = _mm_xor_si128(moved, _mm_loadu_si128(next + i));
    }
  }
  return crc_by_zlib(lanes, kCrcBlock, ~0U);
}
#endif

}  // namespace

uint32_t zip_crc32(std::string_view bytes, uint32_t before) {
#if defined(__x86_64__)
  if (const size_t blocks = bytes.size() / kCrcBlock; blocks > 1 && __builtin_cpu_supports("pclmul")) {
    before = crc_by_folding(&bytes.front(), blocks, before);
    bytes.remove_prefix(blocks * kCrcBlock);
  }
#endif
  return crc_by_zlib(bytes.data(), bytes.size(), before);
}

}  // namespace levin::internal
