#pragma once

#include <levin/callbacks/internal/checkpoint_journal.h>
#include <levin/core/state.h>

#include <filesystem>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

namespace levin::internal {

/// A file and its score.
using ScoredFile = std::pair<std::filesystem::path, double>;

/// The part of a CheckpointLedger that stays small, however many files are kept.
struct CheckpointNotes {
  using Path = std::filesystem::path;

  Path last;
  /// Files that have lost their place and are to be removed after the save. If the process is killed
  /// between the two, the next one finds them here.
  std::vector<Path> superseded;
  /// Files that a killed run wrote after its last.ckpt. The resumed run writes over them when it comes
  /// to their names, or removes them once they are outranked.
  std::vector<ScoredFile> strays;
  /// The epoch and step of the latest weights that were considered for the ranking.
  std::pair<int64_t, int64_t> judged = {-1, -1};
  /// A save was due while the monitored value was out of date, and happens once it is current.
  bool deferred = false;
  bool monitor_seen = false;
  bool has_validated = false;

  State to_state() const;
  static CheckpointNotes from_state(const State& state);
};

/// What a ModelCheckpoint knows of its files. It is the same on every rank, and each checkpoint holds it
/// as it stands once that checkpoint is written.
class CheckpointLedger {
 public:
  using Path = std::filesystem::path;

  /// What `undo` needs to take back one save.
  struct Change {
    CheckpointNotes notes_before;
    Path entered = {};
    std::vector<std::pair<size_t, ScoredFile>> removed = {};
  };

  /// Best first.
  const std::vector<ScoredFile>& ranking() const { return ranking_; }
  Path best() const { return ranking_.empty() ? inherited_best_ : ranking_.front().first; }
  bool ranks(const Path& path) const { return ranked_.contains(path.native()); }
  /// Whether the ranked files and the last one are all there.
  bool is_on_disk() const;

  /// Puts `file` before the first entry that it `beats`, and supersedes those that it pushes past `places`.
  void enter(const ScoredFile& file, const std::function<bool(const ScoredFile&)>& beats, size_t places,
             Change& change);
  void undo(const Change& change);

  CheckpointJournal recent_files() const { return CheckpointJournal::of_recent_files(folder, journal_id_); }
  /// Adds `file`, which has been entered, to the journal that `abridged` calls for. False if that failed.
  bool write_journal(const ScoredFile& file);

  /// With the entries that Lightning's ModelCheckpoint has.
  State to_state(const std::string& monitor) const;
  static CheckpointLedger from_state(const State& state);

  struct Resume {
    /// Shows whether the new folder is the old one under another name: in any other, equal names are
    /// somebody else's files.
    Path from;
    /// False if the user chose to go back to an earlier file, which leaves the later ones theirs.
    bool from_latest = true;
    bool highest_first = true;
  };
  /// Continues in `new_folder`, with those of the files that are there.
  void settle_in(const Path& new_folder, const Resume& resume);

  Path folder;
  CheckpointNotes notes;
  /// Whether `to_state` lists only the best files, and leaves the others to the journal.
  bool abridged = false;

 private:
  void insert(size_t place, const ScoredFile& file);
  ScoredFile erase(size_t place);
  size_t place_of(const Path& path) const;
  CheckpointJournal whole_ranking() const { return CheckpointJournal::of_ranking(folder, journal_id_); }
  void read_journal(const CheckpointJournal& journal, bool fills_ranking, const Resume& resume);

  std::vector<ScoredFile> ranking_;
  std::unordered_set<std::string> ranked_;
  /// The best file of the run that this one continues in another folder.
  Path inherited_best_;
  int64_t journal_id_ = 0;
};

}  // namespace levin::internal
