// LibTorch's zip reader neither verifies checksums nor shows them, and its writer spends most of
// its time computing them. So Levin reads and writes the container's few structures itself.
#pragma once

#include <cstddef>
#include <cstdint>

namespace levin::internal::zip {

inline constexpr uint32_t kLocalHeader = 0x04034B50;
inline constexpr uint32_t kDirectoryEntry = 0x02014B50;
inline constexpr uint32_t kEnd = 0x06054B50;
inline constexpr uint32_t kEnd64 = 0x06064B50;
inline constexpr uint32_t kEnd64Locator = 0x07064B50;

inline constexpr size_t kLocalHeaderSize = 30;
inline constexpr size_t kEndSize = 22;
inline constexpr size_t kEnd64Size = 56;
inline constexpr size_t kEnd64LocatorSize = 20;

/// A 32-bit field of this value has its real value in the extra field `kWideField`.
inline constexpr uint32_t kSeeWideField = 0xFFFFFFFF;
inline constexpr uint16_t kWideField = 1;

inline constexpr uint16_t kStored = 0;
inline constexpr uint16_t kDeflated = 8;

/// Data is summed and copied in pieces that stay in the processor's cache between the two.
inline constexpr size_t kPieceSize = size_t{512} * 1024;

}  // namespace levin::internal::zip
