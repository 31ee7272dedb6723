#pragma once

#include <levin/core/errors.h>
#include <levin/core/internal/text.h>
#include <levin/parsing/internal/scalars.h>

#include <c10/util/StringUtil.h>

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace levin::internal {

static_assert(std::endian::native == std::endian::little, "Levin's file formats assume a little-endian host");

inline constexpr uint64_t kMebibyte = 1 << 20;

/// What reading a file may cost beyond its tensors' own bytes. docs/checkpoints.md states these.
struct FileLimits {
  uint64_t depth = 200;
  uint64_t dimensions = 64;
  /// Those that only note a value for later use count apart, up to the same number.
  uint64_t instructions = 5'000'000;
  /// The sum over tensors of what they would take if none shared or repeated memory is at most
  /// `logical_bytes` plus `logical_ratio` times the bytes stored.
  uint64_t logical_bytes = 1024 * kMebibyte;
  uint64_t logical_ratio = 256;
  uint64_t tensors = 150'000;
  /// Text and values count once for each place that refers to them. These limit what sharing adds: a
  /// pickle may also make its own size in text, and two values for each of its instructions.
  uint64_t text_bytes = 128 * kMebibyte;
  uint64_t values = 2'000'000;
};

/// Throws the cause of a failure. The function that knows the file's name adds it.
template <class... Parts>
[[noreturn]] void file_fault(const Parts&... parts) {
  throw CheckpointError(str(parts...));
}

inline void check_limit(uint64_t amount, uint64_t limit, const char* what) {
  if (amount > limit) file_fault("it is past the limit of ", limit, " ", what, ".");
}

/// A file's own text, for a message.
inline std::string quoted_excerpt(std::string_view text) {
  return text.empty() ? "''" : "'" + excerpt(text) + "'";
}

}  // namespace levin::internal
