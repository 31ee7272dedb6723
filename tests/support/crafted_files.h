// Pieces of files that no writer would make.
#pragma once

#include <levin/plugins/io/internal/byte_cursor.h>
#include <levin/plugins/io/internal/zip/zip_writer.h>

#include <map>
#include <string>

namespace levin::testing {

inline std::string repeated_text(std::string_view piece, size_t count) {
  std::string text;
  text.reserve(piece.size() * count);
  for (size_t i = 0; i < count; ++i) text += piece;
  return text;
}

inline std::string pickled_integer(int64_t number) {
  std::string bytes = "\x8a\x08";
  internal::append_numbers(bytes, number);
  return bytes;
}

/// A one-dimensional float tensor on the storage "0".
inline std::string pickled_tensor(int64_t stored, int64_t offset, int64_t size, int64_t stride) {
  return std::string("ctorch._utils\n_rebuild_tensor_v2\n((U\7storagectorch\nFloatStorage\nU\1") + "0U\3cpu" +
         pickled_integer(stored) + "tQ" + pickled_integer(offset) + pickled_integer(size) + "\x85" +
         pickled_integer(stride) + "\x85\x89}tR";
}

/// The archive holds four floats under the key "0". `records` replace the usual ones.
inline void write_archive_of(const std::filesystem::path& path, const std::string& pickle,
                             std::map<std::string, std::string> records = {}) {
  records.insert(
      {{"data.pkl", "\x80\2" + pickle + "."}, {"data/0", std::string(16, '\0')}, {"version", "3\n"}});
  internal::AtomicFile file(path);
  internal::ZipWriter archive(file);
  for (const auto& [name, data] : records) archive.add(name, data);
  archive.finish();
  file.commit();
}

inline std::string safetensors_of(const std::string& header, size_t data_size) {
  std::string bytes;
  internal::append_numbers(bytes, uint64_t{header.size()});
  return bytes + header + std::string(data_size, '\0');
}

}  // namespace levin::testing
