#pragma once

#include <cstdint>
#include <string_view>

namespace levin::internal {

/// Zip's checksum of `bytes`, continuing from the checksum of what came before them.
uint32_t zip_crc32(std::string_view bytes, uint32_t before = 0);

}  // namespace levin::internal
