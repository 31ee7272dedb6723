#pragma once

#include <filesystem>
#include <vector>

namespace levin::internal {

/// The most files that a checkpoint lists of a ranking that is still growing.
inline constexpr size_t kMostListedFiles = 100;

/// Where hidden files about a checkpoint folder go, so that it holds checkpoints alone: its parent. It is the
/// folder itself if the parent cannot be written or is on another file system, as a container's is.
std::filesystem::path place_for_notes_on(const std::filesystem::path& folder);

/// A hidden file with a line for each of a ModelCheckpoint's files, added before that file is written.
class CheckpointJournal {
 public:
  struct Line {
    /// Relative to the folder.
    std::filesystem::path name;
    double score = 0;
    int64_t step = 0;
  };

  /// Tells a resumed run of files that are newer than last.ckpt. It lasts until the fit ends.
  static CheckpointJournal of_recent_files(const std::filesystem::path& folder, int64_t id);
  /// Does the same, and holds a ranking that is too long to repeat in every checkpoint. It stays in `folder`.
  static CheckpointJournal of_ranking(const std::filesystem::path& folder, int64_t id);
  static int64_t new_id();

  bool exists() const;
  /// Returns false if the file could not be written.
  bool append(const std::vector<Line>& lines) const;
  /// The latest line for each name, oldest first.
  std::vector<Line> read() const;
  void remove() const;
  /// Removes every journal of `folder`'s recent files, also those that killed runs have left.
  static void forget_recent_files(const std::filesystem::path& folder);

 private:
  explicit CheckpointJournal(std::filesystem::path path) : path_(std::move(path)) {}

  std::filesystem::path path_;
};

}  // namespace levin::internal
