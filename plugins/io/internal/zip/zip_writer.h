#pragma once

#include <levin/plugins/io/internal/atomic_file.h>

#include <string>
#include <string_view>

namespace levin::internal {

/// Writes a zip archive as `torch.save` does: uncompressed, in one top folder, with data aligned for
/// `torch.load(mmap=True)`. Sizes are always 64 bits wide, so files over 4 GB are no special case.
class ZipWriter {
 public:
  explicit ZipWriter(AtomicFile& file) : file_(file) {}

  void add(std::string_view name, std::string_view data);
  void finish();

 private:
  AtomicFile& file_;
  std::string directory_;
  uint64_t count_ = 0;
};

}  // namespace levin::internal
