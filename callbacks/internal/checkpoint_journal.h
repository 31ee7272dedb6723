#pragma once

#include <filesystem>
#include <vector>

namespace levin::internal {

/// The most files that a checkpoint lists of a ranking that is still growing.
inline constexpr size_t kMostListedFiles = 100;

/// A hidden file beside a ModelCheckpoint's files, with a line for each, added before that file is written.
/// It tells a resumed run of files that are newer than last.ckpt, and holds a ranking that is too long to
/// repeat in every checkpoint.
class CheckpointJournal {
 public:
  struct Line {
    /// Relative to the folder.
    std::filesystem::path name;
    double score = 0;
    int64_t step = 0;
  };

  CheckpointJournal(const std::filesystem::path& folder, int64_t id);
  static int64_t new_id();

  bool exists() const;
  /// Returns false if the file could not be written.
  bool append(const std::vector<Line>& lines) const;
  /// The latest line for each name, oldest first.
  std::vector<Line> read() const;
  void remove() const;
  /// Removes the journals in `folder`, such as killed runs leave, that are too short to hold a ranking.
  static void remove_short_ones(const std::filesystem::path& folder);

 private:
  explicit CheckpointJournal(std::filesystem::path path) : path_(std::move(path)) {}

  std::filesystem::path path_;
};

}  // namespace levin::internal
