#include <levin/loggers/internal/png.h>

#include <zlib.h>

namespace levin::internal {
namespace {

std::string big_endian(uint64_t value) {
  return {static_cast<char>(value >> 24U), static_cast<char>(value >> 16U), static_cast<char>(value >> 8U),
          static_cast<char>(value)};
}

std::string png_chunk(const char* type, const std::string& data) {
  const std::string body = type + data;
  return big_endian(data.size()) + body +
         big_endian(crc32_z(0, reinterpret_cast<const unsigned char*>(body.data()), body.size()));
}

std::string deflated(const std::string& bytes) {
  unsigned long size = compressBound(bytes.size());
  std::string stream(size, '\0');
  // With that much room, only a lack of memory makes it fail.
  if (compress2(reinterpret_cast<unsigned char*>(stream.data()), &size,
                reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), Z_BEST_SPEED) != Z_OK)
    throw std::bad_alloc();
  stream.resize(size);
  return stream;
}

}  // namespace

std::string encode_png(const torch::Tensor& pixels) {
  const auto height = static_cast<size_t>(pixels.size(0));
  const auto width = static_cast<size_t>(pixels.size(1));
  const auto channels = static_cast<size_t>(pixels.size(2));
  const auto* data = static_cast<const char*>(pixels.const_data_ptr());
  std::string rows;
  for (size_t row = 0; row < height; ++row) {
    rows += '\0';  // No filter.
    rows.append(data + row * width * channels, width * channels);
  }
  const char colour_type = static_cast<char>(channels == 1 ? 0 : channels == 3 ? 2 : 6);
  const std::string header = big_endian(width) + big_endian(height) + std::string{8, colour_type, 0, 0, 0};
  return "\x89PNG\r\n\x1A\n" + png_chunk("IHDR", header) + png_chunk("IDAT", deflated(rows)) +
         png_chunk("IEND", "");
}

}  // namespace levin::internal
