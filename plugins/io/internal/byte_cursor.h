#pragma once

#include <levin/plugins/io/internal/file_limits.h>

#include <cstring>
#include <string>
#include <string_view>

namespace levin::internal {

struct CutShort : CheckpointError {
  using CheckpointError::CheckpointError;
};

/// Reads little-endian numbers and runs of bytes, and throws CutShort rather than pass the end.
class ByteCursor {
 public:
  /// `what` names the bytes in that error, as in "its pickle".
  ByteCursor(std::string_view bytes, const char* what) : rest_(bytes), what_(what) {}

  std::string_view rest() const { return rest_; }

  std::string_view take(uint64_t size) {
    if (size > rest_.size()) throw CutShort(str(what_, " is cut short."));
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  template <class T>
  T read() {
    T value;
    const std::string_view bytes = take(sizeof value);
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

 private:
  std::string_view rest_;
  const char* what_;
};

/// Appends numbers in little-endian order, each as wide as its type.
template <class... Numbers>
void append_numbers(std::string& bytes, Numbers... numbers) {
  (bytes.append(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...);
}

}  // namespace levin::internal
